"""The output and the input's gradient by Winograd's algorithm, a box of tiles at a time.

A piece of work transforms a box of the source, multiplies it by the transformed filters of a block
of target channels, and transforms back. If a result is not finite, or if cancellation leaves even
the largest far below the terms, the caller falls back on an algorithm that follows the definition.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, round_up, times
from .convolution cimport BACKWARD
from .gemm cimport LINE, even_share

include "epilogue.pxi"
include "filter_packing.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_plan.pxi"
include "winograd_repair.pxi"
include "winograd_tiles.pxi"


cdef unsigned short_lanes(const WinogradTiling* tiling, int i) noexcept nogil:
    """The lanes of the source whose filters are shorter than the reach along axis i.

    An odd kernel at stride 2 gives one of the two phases a tap fewer. Returns a bit for each such
    lane, or 0 if those would differ between channel blocks.
    """
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef const AxisPhases* cut = &geometry.source.axis[0]
    cdef unsigned lanes = 0
    cdef idx lane, phase
    cdef AxisTap tap
    if tiling.lanes % (cut[1].phases * cut[2].phases):
        return 0
    for lane in range(tiling.lanes):
        phase = lane // (cut[2].phases if i == 1 else 1) % cut[i].phases
        lanes |= 1 << lane
        for tap in geometry.taps[i][:geometry.kernel[i]]:
            if tap.source_phase == phase and tap.offset == geometry.reach[i] - 1:
                lanes &= ~(1 << lane)
    return lanes


cdef void plan_winograd(
    State* state, Winograd* winograd, ConvJob* job, const idx* reach
) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cut_tiling(state, tiling, job, reach)
    if state.status:
        return
    cdef idx panel = job.gemm.nr
    cdef idx sources = job.sources * geometry.source.phases
    cdef idx targets = job.targets * geometry.target.phases
    cdef double tiles = tile_count(tiling), tile_bytes = POINTS * POINTS * sizeof(real)
    winograd.sources, winograd.targets = sources, targets
    winograd.zero_lanes = ZeroLanes(last_row=short_lanes(tiling, 1),
                                    last_column=short_lanes(tiling, 2))

    # Transformed filters are shared if they stay in cache and several boxes use them. Otherwise
    # boxes are large, as each transforms the filters again.
    cdef bint share = tiles > 24 and tile_bytes * sources * targets <= SHARED_BYTES
    # A job that is worth dividing gets two boxes or more. Half a row more rounds them up to whole
    # rows of tiles, as a short third box would make a slow GEMM.
    cdef double half = (tiles + ceil_div(geometry.grid[2], tiling.width)) / 2
    cdef double volume = min(100.0, half if pieces_wanted(job) > 1 else tiles) if share else 128
    divide_tiles(tiling, <idx>max(24.0, min(volume, BOX_BYTES / (tile_bytes * sources))))
    winograd.span = min(round_up(targets, panel), round_up(4 * tiling.lanes, panel))
    winograd.chunk = min(sources, round_up(even_share(sources, MOST_CHANNELS), tiling.lanes))
    winograd.block = round_up(
        ceil_div(targets, ceil_div(pieces_wanted(job), tiling.boxes.number)), winograd.span
    )
    winograd.blocks = ceil_div(targets, winograd.block)

    winograd.inputs = transformed_buffers(tiling, sources, tiling.boxes.volume)
    winograd.outputs = transformed_buffers(tiling, winograd.span, tiling.boxes.volume)
    winograd.selected = winograd.transformed = winograd.blocked = -1
    cdef Transformed* steps = &winograd.filters.steps
    if share:
        steps[0] = transformed_steps(tiling, 1, sources)
        steps.block_step = POINTS * POINTS * steps.point_step + LINE
        winograd.transformed = reserve_packed(job,
                                              steps.block_step * ceil_div(targets, tiling.lanes))
    else:
        winograd.filters = transformed_buffers(tiling, winograd.span, winograd.chunk)

    cdef idx i, depth = sources * tiling.slots
    cdef bint as_is = job.direction != BACKWARD and depth == job.sources * job.taps
    for i in range(job.taps):
        as_is = as_is and tiling.taps[i] == i
    if not as_is:
        winograd.selected = reserve_packed(job, times(targets, depth))
    if job.keeps_weights and not share:
        winograd.blocked = reserve_packed(job, round_up(targets, tiling.lanes) * depth)
    winograd.filter_run = buffers_for(job, FILTER_RUN * tiling.slots * tiling.lanes)
    winograd.max_abs = buffers_for(job, tiling.boxes.volume * POINTS * POINTS)
    winograd.spoilt = buffers_for(job, tiling.boxes.volume * POINTS * POINTS)
    winograd.patches = buffers_for(job, REPAIR_RUN * (depth + winograd.block))
    winograd.progress = buffers_for(job, 1, sizeof(WinogradProgress))


cdef void select_filters(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx phase, phases = tiling.geometry.target.phases, plane = piece * tiling.lanes
    cdef idx count = tiling.geometry.source.phases * tiling.slots
    for phase in range(phases):
        select_taps(job, <real*>filter_of(winograd, plane * phases + phase),
                    phases * job.sources * count, tiling.taps + phase * count, count, plane,
                    min(tiling.lanes, job.targets - plane))


cdef inline void block_filters(
    const Winograd* winograd, real* to, idx target, idx source, idx sources
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    pack_filters(tiling.job, to, tiling.lanes, filter_of(winograd, target) + source * tiling.slots,
                 winograd.sources * tiling.slots, min(tiling.lanes, winograd.targets - target),
                 sources * tiling.slots)


cdef void transform_filters(
    const Winograd* winograd, Transformed to, idx target, idx source, idx sources, int worker
) noexcept nogil:
    """Takes the filters from `sources` channels to the channel block that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx stop = source + sources
    cdef Patches patches = Patches(data=buffer_of(tiling.job, winograd.filter_run, worker), count=0,
                                   step=tiling.slots * tiling.lanes, pitch=reach[2] * tiling.lanes,
                                   height=reach[1], width=reach[2])
    while source < stop:
        patches.count = min(<idx>FILTER_RUN, stop - source)
        if winograd.blocked >= 0:
            patches.data = tiling.job.packed + winograd.blocked + (
                target * winograd.sources + source * tiling.lanes
            ) * tiling.slots
        else:
            block_filters(winograd, patches.data, target, source, patches.count)
        tiling.kernels.transform_filter(to, &patches, buffer_of(tiling.job, tiling.work, worker))
        to.data += patches.count * tiling.lanes
        source += patches.count


cdef inline Transformed shared_filters(
    const Winograd* winograd, idx target, idx source
) noexcept nogil:
    cdef Transformed filters = winograd.filters.steps
    cdef idx lanes = winograd.tiling.lanes
    filters.data = winograd.tiling.job.packed + winograd.transformed
    return at_channel_block(filters, target // lanes, source * lanes)


cdef void share_filters(const void* context, idx channel_block, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef idx target = channel_block * winograd.tiling.lanes
    cdef idx depth = winograd.sources * winograd.tiling.slots
    if winograd.blocked >= 0:
        block_filters(winograd, winograd.tiling.job.packed + winograd.blocked + target * depth,
                      target, 0, winograd.sources)
    else:
        transform_filters(winograd, shared_filters(winograd, target, 0), target, 0,
                          winograd.sources, worker)


cdef void pack_winograd(Winograd* winograd, const ConvJob* job) noexcept nogil:
    winograd.tiling.job = job
    if winograd.selected >= 0:
        for_each(select_filters, winograd, ceil_div(job.targets, job.gemm.lanes), job.threads)
    if winograd.transformed >= 0 or winograd.blocked >= 0:
        for_each(share_filters, winograd, ceil_div(winograd.targets, job.gemm.lanes), job.threads)


cdef void multiply_span(
    const Winograd* winograd, Transformed outputs, idx items, idx target, idx channel_blocks,
    int worker,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Transformed inputs = transformed_of(tiling, winograd.inputs, worker)
    cdef Transformed filters
    cdef idx channel_block, depth, source = 0
    while source < winograd.sources:
        depth = min(winograd.chunk, winograd.sources - source)
        if winograd.transformed >= 0:
            filters = shared_filters(winograd, target, source)
        else:
            filters = transformed_of(tiling, winograd.filters, worker)
            for channel_block in range(channel_blocks):
                transform_filters(winograd, at_channel_block(filters, channel_block),
                                  target + channel_block * tiling.lanes, source, depth, worker)
        multiply_by_filters(tiling.job.gemm, outputs,
                            at_channel_block(inputs, source // tiling.lanes), filters, items,
                            channel_blocks, depth, winograd.zero_lanes, source > 0)
        source += depth


cdef void store_outputs(
    const Winograd* winograd, Transformed outputs, const GridBox* tiles, idx target, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx i, frame, row, channels = min(tiling.lanes, winograd.targets - target)
    cdef GridBox box = positions_of(tiling, tiles[0])
    cdef real bias[LINE]
    cdef Patches patches
    box.rows = min(box.rows, tiling.geometry.grid[1] - box.y)
    box.columns = min(box.columns, tiling.geometry.grid[2] - box.x)
    for i in range(tiling.lanes):
        bias[i] = bias_of(winograd, target + i) if i < channels else 0
    cdef real size
    for frame in range(tiles.frames):
        box.frame, box.frames = tiles.frame + frame, 1
        for row in range(tiles.rows):
            patches = tile_row(tiling, tiles, row, worker)
            size = tiling.kernels.transform_output(&patches, outputs, bias,
                                                   buffer_of(tiling.job, tiling.work, worker))
            progress.largest_term = max(progress.largest_term, size)
            outputs.data += tiles.columns * tiling.lanes
        size = store_channel_block(tiling, target, channels, &box, worker)
        progress.largest_output = max(progress.largest_output, size)


cdef void winograd_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx first = next_digit(&piece, winograd.blocks) * winograd.block
    cdef idx stop = min(first + winograd.block, winograd.targets)
    cdef GridBox tiles = box_at(&tiling.boxes, piece)
    cdef GridBox box = with_halo(&tiling.geometry, positions_of(tiling, tiles))
    cdef real* max_abs = buffer_of(tiling.job, winograd.max_abs, worker)
    if progress.largest_output == INFINITY:
        return
    if progress.box != piece:
        memset(max_abs, 0, box.frames * box.rows * box.columns * sizeof(real))
        transform_tiles(tiling, transformed_of(tiling, winograd.inputs, worker), True, &tiles, 0,
                        winograd.sources, max_abs, worker)
        progress.box, progress.spoilt = piece, list_spoilt(winograd, &tiles, worker)

    cdef Transformed outputs = transformed_of(tiling, winograd.outputs, worker)
    cdef idx channel_block, channel_blocks, target = first
    while target < stop:
        channel_blocks = ceil_div(min(winograd.span, stop - target), tiling.lanes)
        multiply_span(winograd, outputs, tiles.frames * tiles.rows * tiles.columns, target,
                      channel_blocks, worker)
        for channel_block in range(channel_blocks):
            store_outputs(winograd, at_channel_block(outputs, channel_block), &tiles,
                          target + channel_block * tiling.lanes, worker)
        target += winograd.span
    if progress.spoilt:
        repair(winograd, &tiles, first, stop, worker)
    box = positions_of(tiling, tiles)
    apply_epilogue_to_box(tiling.job, &tiling.geometry, &box, first, stop - first)


cdef bint run_winograd(Winograd* winograd, const ConvJob* job) noexcept nogil:
    """Returns whether the target can be trusted."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef real output = 0, term = 0
    cdef int worker
    winograd.tiling.job = job
    fill_unreached(job)
    for worker in range(job.threads):
        progress_of(winograd, worker)[0] = WinogradProgress(box=-1, spoilt=0, largest_output=0,
                                                            largest_term=0)
    for_each(winograd_piece, winograd, tiling.boxes.number * winograd.blocks, job.threads)
    for worker in range(job.threads):
        output = max(output, progress_of(winograd, worker).largest_output)
        term = max(term, progress_of(winograd, worker).largest_term)
    if not (output < INFINITY and term / CANCELLATION <= output):
        return False
    if not has_plain_target(&tiling.geometry):
        apply_epilogue_to_group(job)
    return True
