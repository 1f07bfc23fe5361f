"""Packs and transforms the filters of a forward or backward pass by Winograd's algorithm.

*Plain* filters are untransformed. Those of a channel block of the target lie by source channel and
slot, with the block in the lanes.
"""

from libc.string cimport memcpy, memset

from .common cimport ceil_div, for_each, idx, real
from .convolution cimport BACKWARD
from .gemm cimport LINE
from .reorder cimport BoxCopy

include "filter_packing.pxi"
include "job.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef inline idx source_step(const ConvJob* job) noexcept nogil:
    """From one source plane's kernel to the next one's, in the weight."""
    return job.taps * job.targets if job.direction == BACKWARD else job.taps


cdef inline idx target_step(const ConvJob* job) noexcept nogil:
    return job.taps if job.direction == BACKWARD else job.taps * job.sources


cdef void pick_slots(
    const Winograd* winograd, real* to, const real* turned, const idx* taps
) noexcept nogil:
    """Copies the vector of each slot's tap, or zeros."""
    cdef idx tap, quad, lanes = winograd.tiling.lanes
    for tap in taps[:winograd.tiling.slots]:
        for quad in range(lanes // QUAD):
            if tap >= 0:
                memcpy(to + quad * QUAD, turned + tap * lanes + quad * QUAD, QUAD * sizeof(real))
            else:
                memset(to + quad * QUAD, 0, QUAD * sizeof(real))
        to += lanes


cdef void turn_filters(
    const Winograd* winograd, real* to, Channel target, idx source, idx stop, int worker
) noexcept nogil:
    """block_filters for a whole block of one target phase, which transposes the kernels."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx lanes = tiling.lanes, first = 0, planes = 0
    cdef real* turned = buffer_of(job, winograd.turned, worker)
    cdef const real* filters = job.weight + target.plane * target_step(job)
    cdef Channel channel
    cdef BoxCopy copy
    copy.source, copy.to = [target_step(job), 1, source_step(job)], [1, lanes, job.taps * lanes]
    for source in range(source, stop):
        channel = channel_at(winograd.sources, source)
        if not first <= channel.plane < first + planes:
            first = channel.plane
            planes = min(<idx>FILTER_RUN, job.sources - first, stop - source)
            if not winograd.sources.by_phase:
                planes = min(planes, channel_at(winograd.sources, stop - 1).plane + 1 - first)
            copy.size = [lanes, job.taps, planes]
            job.reorder.copy_box(turned, filters + first * source_step(job), &copy)
        pick_slots(winograd, to, turned + (channel.plane - first) * job.taps * lanes,
                   taps_between(tiling, channel.phase, target.phase))
        to += tiling.slots * lanes


cdef void block_filters(
    const Winograd* winograd, real* to, idx target, idx source, idx sources, int worker
) noexcept nogil:
    """Packs the plain filters from `sources` channels to the block that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx lanes = tiling.lanes, slots = tiling.slots, row = job.sources * job.taps
    cdef Channel channel = channel_at(winograd.targets, target)
    if winograd.weight_as_is:
        pack_filters(job, to, lanes, job.weight + target * row + source * slots, row,
                     min(lanes, job.targets - target), sources * slots)
        return
    if ((winograd.targets.by_phase or winograd.targets.run == 1)
            and channel.plane + lanes <= job.targets):
        turn_filters(winograd, to, channel, source, source + sources, worker)
        return
    cdef const real* filters[LINE]
    cdef const idx* tables[LINE]
    cdef idx lane, slot, count = 0, step = source_step(job)
    for lane in range(lanes):
        channel = channel_at(winograd.targets, target + lane)
        if channel.plane < job.targets:
            filters[lane] = job.weight + channel.plane * target_step(job)
            tables[lane], count = taps_between(tiling, 0, channel.phase), lane + 1
    if count < lanes:
        memset(to, 0, sources * slots * lanes * sizeof(real))
    cdef const real* kernel
    cdef const idx* taps
    for source in range(source, source + sources):
        channel = channel_at(winograd.sources, source)
        for lane in range(count):
            kernel = filters[lane] + channel.plane * step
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


cdef void transform_run(
    const Winograd* winograd, Transformed to, const real* plain, idx count, idx t,
    const UpcomingFilters* upcoming, int worker,
) noexcept nogil:
    """Makes frame t of the points of at most FILTER_RUN plain filters."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef Patches patches = Patches(data=<real*>plain, count=count, height=reach[1], width=reach[2],
                                   step=reach[1] * reach[2] * tiling.lanes,
                                   pitch=reach[2] * tiling.lanes)
    if tiling.depth_points > 1:
        patches.data = buffer_of(tiling.job, winograd.sliced, worker)
        tiling.kernels.transform_slices(patches.data, plain, count, patches.step,
                                        tiling.depth_points, t)
    tiling.kernels.transform_filter(to, &patches, upcoming,
                                    buffer_of(tiling.job, tiling.work, worker))


cdef void transform_filters(
    const Winograd* winograd, Transformed to, idx target, idx source, idx sources, int worker
) noexcept nogil:
    """Takes the filters from `sources` channels to the channel block that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef real* plain = buffer_of(tiling.job, winograd.filter_run, worker)
    cdef idx t, count, stop = source + sources
    cdef UpcomingFilters upcoming
    while source < stop:
        count = min(<idx>FILTER_RUN, stop - source)
        if winograd.blocked >= 0:
            plain = stored_filters(winograd, target, source)
        else:
            block_filters(winograd, plain, target, source, count, worker)
        if source + count < stop or sources < FILTER_RUN:
            upcoming = upcoming_filters(winograd, target, source + count)
        else:
            upcoming = upcoming_filters(winograd, target + tiling.lanes, stop - sources)
        for t in range(tiling.depth_points):
            transform_run(winograd, moved(to, 0, 0, t), plain, count, t, &upcoming, worker)
        to = moved(to, 0, count)
        source += count


cdef void transform_frame_of_filters(
    const Winograd* winograd, Transformed to, Transformed plain, idx sources, idx t, int worker
) noexcept nogil:
    """Makes frame t of the points of a channel block's plain filters, which are packed already."""
    cdef idx count
    cdef real* next_block = moved(plain, 1).data
    cdef UpcomingFilters upcoming = UpcomingFilters(data=NULL, step=plain.item_step,
                                                    lane_step=winograd.tiling.slots)
    while sources:
        count = min(<idx>FILTER_RUN, sources)
        sources -= count
        upcoming.data = moved(plain, 0, count).data if sources else next_block
        transform_run(winograd, to, plain.data, count, t, &upcoming, worker)
        to, plain = moved(to, 0, count), moved(plain, 0, count)


cdef inline Transformed shared_filters(
    const Winograd* winograd, idx target, idx source, int worker
) noexcept nogil:
    """An item holds the filters of a channel block, or those of a panel's blocks side by side."""
    cdef const ConvJob* job = winograd.tiling.job
    cdef Transformed filters = winograd.filters.steps
    cdef idx within = target % filters.item_step
    if winograd.filter_place == KEPT_FILTERS:
        filters.data = job.packed + winograd.filters.memory.offset + within
    else:
        filters.data = buffer_of(job, winograd.filters.memory, worker) + within
    return moved(filters, (target - within) // winograd.tiling.lanes, source)


cdef Transformed filters_for(
    const Winograd* winograd, idx target, idx channel_blocks, idx source, idx sources, idx t,
    int worker,
) noexcept nogil:
    """Frame t of the transformed filters between a chunk and a span."""
    if winograd.filter_place != PASSING_FILTERS:
        return moved(shared_filters(winograd, target, source, worker), 0, 0, t)
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Transformed plain, filters = transformed_of(tiling, winograd.filters, worker)
    cdef idx block
    for block in range(channel_blocks):
        if tiling.depth_points == 1:
            transform_filters(winograd, moved(filters, block), target + block * tiling.lanes,
                              source, sources, worker)
        else:  # The frames share one packing.
            plain = plain_filters_for(winograd, target, channel_blocks, worker)
            transform_frame_of_filters(winograd, moved(filters, block), moved(plain, block, source),
                                       sources, t, worker)
    return filters


cdef void pack_channel_block(const void* context, idx channel_block, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef idx target = channel_block * winograd.tiling.lanes, sources = winograd.sources.count
    if winograd.blocked >= 0:
        block_filters(winograd, stored_filters(winograd, target, 0), target, 0, sources, worker)
    else:
        transform_filters(winograd, shared_filters(winograd, target, 0, worker), target, 0, sources,
                          worker)


cdef void pack_winograd(Winograd* winograd, const ConvJob* job) noexcept nogil:
    winograd.tiling.job = job
    for_each(pack_channel_block, winograd, ceil_div(winograd.targets.count, job.gemm.lanes),
             job.threads)
    if winograd.blocked >= 0:
        job.packed[winograd.offsets_flag] = cancels_offsets(job)


cdef void transform_own_filters(const Winograd* winograd, int worker) noexcept nogil:
    """The channel blocks that share an item take turns, and so fill its cache lines whole."""
    cdef idx sources = winograd.sources.count, targets = winograd.targets.count
    cdef idx item, source, target, run, width = winograd.filters.steps.item_step
    for item in range(ceil_div(targets, width)):
        source = 0
        while source < sources:
            run, target = min(sources - source, <idx>FILTER_RUN // 2), item * width
            while target < min((item + 1) * width, targets):
                transform_filters(winograd, shared_filters(winograd, target, source, worker),
                                  target, source, run, worker)
                target += winograd.tiling.lanes
            source += run


cdef Transformed plain_filters_for(
    const Winograd* winograd, idx target, idx channel_blocks, int worker
) noexcept nogil:
    """The plain filters of a span, with the slots as their points.

    Unless they are stored, a worker packs them on demand. If the weight cancels offsets, it also
    fills its `slot_sums`.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx block, i, lanes = tiling.lanes, sources = winograd.sources.count
    cdef real* sums = buffer_of(tiling.job, winograd.slot_sums, worker)
    cdef Transformed filters = Transformed(
        data=buffer_of(tiling.job, winograd.plain_filters, worker), point_step=lanes,
        item_step=tiling.slots * lanes, block_step=sources * tiling.slots * lanes, rows=0,
    )
    if winograd.blocked >= 0:
        filters.data = stored_filters(winograd, target, 0)
    for block in range(channel_blocks if progress.span != target else 0):
        if winograd.blocked < 0:
            block_filters(winograd, moved(filters, block).data, target + block * lanes, 0, sources,
                          worker)
        for i in range(sources if winograd.cancels_offsets else 0):
            sum_slots(winograd, sums + (block * sources + i) * lanes, moved(filters, block), i)
    progress.span = target
    return filters


cdef void sum_slots(
    const Winograd* winograd, real* sums, Transformed filters, idx source
) noexcept nogil:
    """Takes one channel block. The first phase of a plane gets the sum over all its phases."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Channel first = channel_at(winograd.sources, source)
    cdef idx lane, phase, slot, lanes = tiling.lanes
    cdef idx stop = first.phase + 1 if first.phase else tiling.geometry.source.phases
    cdef const real* slots
    cdef double totals[LINE]
    memset(totals, 0, sizeof(totals))
    for phase in range(first.phase, stop):
        slots = moved(filters, 0, channel_number(winograd.sources, first.plane, phase)).data
        for slot in range(tiling.slots):
            for lane in range(lanes):
                totals[lane] += slots[slot * lanes + lane]
    for lane in range(lanes):
        sums[lane] = <real>totals[lane]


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
