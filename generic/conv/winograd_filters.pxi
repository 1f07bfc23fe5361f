"""Packs and transforms the filters of a forward or backward pass by Winograd's algorithm.

*Plain* filters are untransformed. Those of a channel block of the target lie by source channel and
slot, with the block in the lanes.
"""

from libc.string cimport memcpy, memset

from .common cimport ceil_div, for_each, idx, real
from .convolution cimport BACKWARD
from .gemm cimport LINE

include "filter_packing.pxi"
include "job.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef void block_filters(
    const Winograd* winograd, real* to, idx target, idx source, idx sources
) noexcept nogil:
    """Packs the plain filters from `sources` channels to the block that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx lanes = tiling.lanes, slots = tiling.slots, row = job.sources * job.taps
    if winograd.weight_as_is:
        pack_filters(job, to, lanes, job.weight + target * row + source * slots, row,
                     min(lanes, job.targets - target), sources * slots)
        return
    cdef idx target_step = job.taps if job.direction == BACKWARD else row
    cdef idx source_step = job.taps * job.targets if job.direction == BACKWARD else job.taps
    cdef const real* filters[LINE]
    cdef const idx* tables[LINE]
    cdef Channel channel
    cdef idx lane, slot, count = 0
    for lane in range(lanes):
        channel = channel_at(winograd.targets, target + lane)
        if channel.plane < job.targets:
            filters[lane] = job.weight + channel.plane * target_step
            tables[lane], count = taps_between(tiling, 0, channel.phase), lane + 1
    if count < lanes:
        memset(to, 0, sources * slots * lanes * sizeof(real))
    cdef const real* kernel
    cdef const idx* taps
    for source in range(source, source + sources):
        channel = channel_at(winograd.sources, source)
        for lane in range(count):
            kernel = filters[lane] + channel.plane * source_step
            taps = tables[lane] + channel.phase * slots
            for slot in range(slots):
                to[slot * lanes + lane] = kernel[taps[slot]] if taps[slot] >= 0 else 0
        to += slots * lanes


cdef inline real* stored_filters(const Winograd* winograd, idx target, idx source) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    return tiling.job.packed + winograd.blocked + (
        target * winograd.sources.count + source * tiling.lanes
    ) * tiling.slots


cdef inline UpcomingFilters upcoming_filters(
    const Winograd* winograd, idx target, idx source
) noexcept nogil:
    """Where a run of plain filters will be read, which is often in main memory."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx slots = tiling.slots, row = winograd.sources.count * slots
    cdef UpcomingFilters upcoming = UpcomingFilters(data=NULL, step=slots, lane_step=row)
    if winograd.blocked >= 0:
        upcoming.data = stored_filters(winograd, target, source)
        upcoming.step, upcoming.lane_step = slots * tiling.lanes, slots
    elif winograd.weight_as_is:
        upcoming.data = tiling.job.weight + target * row + source * slots
    return upcoming


cdef void transform_filters(
    const Winograd* winograd, Transformed to, idx target, idx source, idx sources, int worker
) noexcept nogil:
    """Takes the filters from `sources` channels to the channel block that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef real* plain = buffer_of(tiling.job, winograd.filter_run, worker)
    cdef idx t, stop = source + sources
    cdef UpcomingFilters upcoming
    cdef Patches patches = Patches(data=NULL, count=0, step=tiling.slots * tiling.lanes,
                                   pitch=reach[2] * tiling.lanes, height=reach[1], width=reach[2])
    while source < stop:
        patches.count = min(<idx>FILTER_RUN, stop - source)
        if winograd.blocked >= 0:
            plain = stored_filters(winograd, target, source)
        else:
            block_filters(winograd, plain, target, source, patches.count)
        if source + patches.count < stop or sources < FILTER_RUN:
            upcoming = upcoming_filters(winograd, target, source + patches.count)
        else:
            upcoming = upcoming_filters(winograd, target + tiling.lanes, stop - sources)
        for t in range(reach[0]):
            patches.data = plain + t * reach[1] * patches.pitch
            tiling.kernels.transform_filter(moved(to, 0, 0, t), &patches, &upcoming,
                                            buffer_of(tiling.job, tiling.work, worker))
        transform_depth(tiling, FILTER_TRANSFORM, reach[0], to, 1, patches.count)
        to = moved(to, 0, patches.count)
        source += patches.count


cdef inline Transformed shared_filters(
    const Winograd* winograd, idx target, idx source, int worker
) noexcept nogil:
    """An item holds the filters of a channel block, or those of a panel's blocks side by side."""
    cdef const ConvJob* job = winograd.tiling.job
    cdef Transformed filters = winograd.filters.steps
    cdef idx within = target % filters.item_step
    if winograd.own_filters:
        filters.data = buffer_of(job, winograd.filters.memory, worker) + within
    elif winograd.refreshed >= 0:
        filters.data = <real*>(job.workspace + winograd.refreshed) + within
    else:
        filters.data = job.packed + winograd.transformed + within
    return moved(filters, (target - within) // winograd.tiling.lanes, source)


cdef Transformed filters_for(
    const Winograd* winograd, idx target, idx channel_blocks, idx source, idx sources, int worker
) noexcept nogil:
    """The transformed filters between a chunk and a span."""
    if winograd.transformed >= 0 or winograd.refreshed >= 0 or winograd.own_filters:
        return shared_filters(winograd, target, source, worker)
    cdef Transformed filters = transformed_of(&winograd.tiling, winograd.filters, worker)
    cdef idx block
    for block in range(channel_blocks):
        transform_filters(winograd, moved(filters, block), target + block * winograd.tiling.lanes,
                          source, sources, worker)
    return filters


cdef void pack_channel_block(const void* context, idx channel_block, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef idx target = channel_block * winograd.tiling.lanes, sources = winograd.sources.count
    if winograd.blocked >= 0:
        block_filters(winograd, stored_filters(winograd, target, 0), target, 0, sources)
    else:
        transform_filters(winograd, shared_filters(winograd, target, 0, worker), target, 0, sources,
                          worker)


cdef void pack_winograd(Winograd* winograd, const ConvJob* job) noexcept nogil:
    winograd.tiling.job = job
    for_each(pack_channel_block, winograd, ceil_div(winograd.targets.count, job.gemm.lanes),
             job.threads)
    if winograd.blocked >= 0:
        job.packed[winograd.offsets_flag] = cancels_offsets(job)


cdef void refresh_chunk(const void* context, idx piece, int worker) noexcept nogil:
    """Transforms the filters between a chunk and the target channels that share an item."""
    cdef const Winograd* winograd = <const Winograd*>context
    cdef idx target, sources = winograd.sources.count, width = winograd.filters.steps.item_step
    cdef idx source = next_digit(&piece, ceil_div(sources, winograd.chunk)) * winograd.chunk
    cdef idx run, stop = min(source + winograd.chunk, sources)
    while source < stop:
        run, target = min(stop - source, <idx>FILTER_RUN // 2), piece * width
        while target < min((piece + 1) * width, winograd.targets.count):
            transform_filters(winograd, shared_filters(winograd, target, source, worker), target,
                              source, run, worker)
            target += winograd.tiling.lanes
        source += run


cdef inline idx chunks_to_refresh(const Winograd* winograd) noexcept nogil:
    return (ceil_div(winograd.sources.count, winograd.chunk)
            * ceil_div(winograd.targets.count, winograd.filters.steps.item_step))


cdef void refresh_filters(Winograd* winograd) noexcept nogil:
    if winograd.refreshed >= 0:
        for_each(refresh_chunk, winograd, chunks_to_refresh(winograd), winograd.tiling.job.threads)


cdef void refresh_own_filters(const Winograd* winograd, int worker) noexcept nogil:
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx piece
    if winograd.own_filters and not progress.has_filters:
        for piece in range(chunks_to_refresh(winograd)):
            refresh_chunk(winograd, piece, worker)
        progress.has_filters = True


cdef Transformed plain_filters_for(
    const Winograd* winograd, idx target, idx channel_blocks, int worker
) noexcept nogil:
    """The plain filters of a span, with the slots as their points. A worker packs them on demand.

    If the weight cancels offsets, each channel block is followed by its sums over the slots.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx block, i, lanes = tiling.lanes, sources = winograd.sources.count
    cdef Transformed filters = Transformed(
        data=buffer_of(tiling.job, winograd.plain_filters, worker), point_step=lanes,
        item_step=tiling.slots * lanes, block_step=sources * (tiling.slots + 1) * lanes, rows=0,
    )
    for block in range(channel_blocks if progress.span != target else 0):
        if winograd.blocked >= 0:
            memcpy(moved(filters, block).data, stored_filters(winograd, target + block * lanes, 0),
                   sources * tiling.slots * lanes * sizeof(real))
        else:
            block_filters(winograd, moved(filters, block).data, target + block * lanes, 0, sources)
        for i in range(sources if winograd.cancels_offsets else 0):
            sum_slots(moved(filters, block, sources).data + i * lanes,
                      moved(filters, block, i).data, tiling.slots, lanes)
    progress.span = target
    return filters


cdef inline void sum_slots(real* sums, const real* filters, idx slots, idx lanes) noexcept nogil:
    cdef idx lane, slot
    cdef double total
    for lane in range(lanes):
        total = 0
        for slot in range(slots):
            total += filters[slot * lanes + lane]
        sums[lane] = <real>total


cdef bint cancels_offsets(const ConvJob* job) noexcept nogil:
    """Whether the taps of each kernel nearly add up to zero, as those of a derivative do.

    The first filter of an ordinary weight already shows that they do not.
    """
    cdef bint backward = job.direction == BACKWARD
    cdef idx target, source, at
    cdef double total, totals, squares
    cdef real tap
    for target in range(job.targets):
        totals = squares = 0
        for source in range(min(job.sources, 32)):
            at = source * job.targets + target if backward else target * job.sources + source
            total = 0
            for tap in job.weight[at * job.taps : (at + 1) * job.taps]:
                total += tap
                squares += <double>tap * tap
            totals += total * total
        if not 16 * totals <= squares:
            return False
    return True
