"""The output and the input's gradient by Winograd's algorithm, a box of tiles at a time.

If a result is not finite, or is what is left of much larger terms, the caller takes an exact
algorithm instead.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, round_up, scratch, times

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

    One phase of a stride of 2 is, if the kernel is odd. Every group must have the same such lanes.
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
    State* state, Winograd* winograd, const ConvJob* job, const idx* reach
) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cut_tiling(state, tiling, job, reach)
    if state.status:
        return
    cdef idx panel = job.gemm.panel
    cdef idx sources = job.sources * geometry.source.phases
    cdef idx targets = job.targets * geometry.target.phases
    cdef double tiles = tile_count(tiling), tile_bytes = POINTS * POINTS * sizeof(real)
    winograd.sources, winograd.targets = sources, targets
    winograd.zero_lanes = ZeroLanes(last_row=short_lanes(tiling, 1),
                                    last_column=short_lanes(tiling, 2))

    # Transformed filters are shared if they stay in cache and several boxes use them. Otherwise
    # boxes are large, as each transforms the filters again.
    cdef bint share = tiles > 24 and tile_bytes * sources * targets <= SHARED_BYTES
    cdef double volume = min(100.0, tiles / 2) if share else 128
    divide_tiles(state, tiling, <idx>max(24.0, min(volume, BOX_BYTES / (tile_bytes * sources))))
    winograd.span = min(round_up(targets, panel), 2 * panel)
    winograd.chunk = min(sources, round_up(even_share(sources, MOST_CHANNELS), tiling.lanes))
    winograd.block = round_up(
        ceil_div(targets, ceil_div(pieces_wanted(job), tiling.boxes.number)), winograd.span
    )
    winograd.blocks = ceil_div(targets, winograd.block)

    winograd.inputs = transformed_steps(tiling, sources, tiling.boxes.volume)
    winograd.outputs = transformed_steps(tiling, winograd.span, tiling.boxes.volume)
    winograd.input_memory = buffers_for(state, job, size_of(winograd.inputs))
    winograd.output_memory = buffers_for(state, job, size_of(winograd.outputs))
    winograd.shared = transformed_steps(tiling, 1, sources)
    winograd.shared.block_step = size_of(winograd.shared) + LINE
    if share:
        winograd.shared.data = filter_memory(
            state, job, winograd.shared.block_step * ceil_div(targets, tiling.lanes)
        )
    else:
        winograd.own_filters = transformed_steps(tiling, winograd.span, winograd.chunk)
        winograd.filter_memory = buffers_for(state, job, size_of(winograd.own_filters))

    cdef idx i, depth = sources * tiling.slots
    cdef bint as_is = not job.sweeps[0].backward and depth == job.sources * job.taps
    for i in range(job.taps):
        as_is = as_is and tiling.taps[i] == i
    winograd.filters = NULL if as_is else filter_memory(state, job, times(targets, depth))
    winograd.blocked = NULL
    if job.store and not share:
        winograd.blocked = filter_memory(state, job, round_up(targets, tiling.lanes) * depth)
    winograd.filter_run = buffers_for(state, job, FILTER_RUN * tiling.slots * tiling.lanes)
    winograd.max_abs = buffers_for(state, job, tiling.boxes.volume * POINTS * POINTS)
    winograd.spoilt = buffers_for(state, job, tiling.boxes.volume * POINTS * POINTS)
    winograd.patches = buffers_for(state, job, REPAIR_RUN * (depth + winograd.block))
    winograd.progress = <WinogradProgress*>scratch(state, job.threads, sizeof(WinogradProgress))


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
    """Evaluates the filters from `sources` channels to the group that starts at `target`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx stop = source + sources
    cdef Patches patches = Patches(
        data=own(winograd.filter_run, worker), count=0, step=tiling.slots * tiling.lanes,
        pitch=reach[2] * tiling.lanes, height=reach[1], width=reach[2],
    )
    while source < stop:
        patches.count = min(<idx>FILTER_RUN, stop - source)
        if winograd.blocked:
            patches.data = winograd.blocked + (
                target * winograd.sources + source * tiling.lanes
            ) * tiling.slots
        else:
            block_filters(winograd, patches.data, target, source, patches.count)
        tiling.kernels.transform_filter(to, &patches, own(tiling.work, worker))
        to.data += patches.count * tiling.lanes
        source += patches.count


cdef void share_filters(const void* context, idx channel_block, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef idx target = channel_block * winograd.tiling.lanes
    cdef idx depth = winograd.sources * winograd.tiling.slots
    if winograd.blocked:
        block_filters(winograd, winograd.blocked + target * depth, target, 0, winograd.sources)
    else:
        transform_filters(winograd, at_channel_block(winograd.shared, channel_block), target, 0, winograd.sources,
                          worker)


cdef void pack_winograd(const Winograd* winograd) noexcept nogil:
    cdef const ConvJob* job = winograd.tiling.job
    cdef idx lanes = winograd.tiling.lanes
    if winograd.filters:
        for_each(select_filters, winograd, ceil_div(job.targets, lanes), job.threads)
    if winograd.shared.data or winograd.blocked:
        for_each(share_filters, winograd, ceil_div(winograd.targets, lanes), job.threads)


cdef void multiply_span(
    const Winograd* winograd, Transformed outputs, idx items, idx target, idx channel_blocks, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Transformed inputs = placed(winograd.inputs, own(winograd.input_memory, worker)), filters
    cdef idx channel_block, depth, source = 0
    while source < winograd.sources:
        depth = min(winograd.chunk, winograd.sources - source)
        if winograd.shared.data:
            filters = winograd.shared
            filters.data += target // tiling.lanes * filters.block_step + source * tiling.lanes
        else:
            filters = placed(winograd.own_filters, own(winograd.filter_memory, worker))
            for channel_block in range(channel_blocks):
                transform_filters(winograd, at_channel_block(filters, channel_block),
                                  target + channel_block * tiling.lanes, source, depth, worker)
        multiply_by_filters(tiling.job.gemm, outputs, at_channel_block(inputs, source // tiling.lanes),
                            filters, items, channel_blocks, depth, winograd.zero_lanes, source > 0)
        source += depth


cdef void store_outputs(
    const Winograd* winograd, Transformed outputs, const GridBox* tiles, idx target, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = &winograd.progress[worker]
    cdef idx i, frame, row, channels = min(tiling.lanes, winograd.targets - target)
    cdef GridBox box = positions_of(tiling, tiles[0])
    cdef real bias[LINE]
    cdef Patches patches
    box.rows = min(box.rows, tiling.geometry.grid[1] - box.y)
    box.columns = min(box.columns, tiling.geometry.grid[2] - box.x)
    for i in range(tiling.lanes):
        bias[i] = bias_of(winograd, target + i) if i < channels else 0
    cdef real size
    for frame in range(box.frames):
        for row in range(tiles.rows):
            patches = tile_row(tiling, tiles, row, worker)
            size = tiling.kernels.transform_output(&patches, outputs, bias, own(tiling.work, worker))
            progress.largest_term = max(progress.largest_term, size)
            outputs.data += tiles.columns * tiling.lanes
        size = store_channel_block(tiling, target, channels, box.frame + frame, &box, worker)
        progress.largest_output = max(progress.largest_output, size)


cdef void winograd_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = &winograd.progress[worker]
    cdef idx first = next_digit(&piece, winograd.blocks) * winograd.block
    cdef idx stop = min(first + winograd.block, winograd.targets)
    cdef GridBox tiles = box_at(&tiling.boxes, piece)
    cdef GridBox box = with_halo(&tiling.geometry, positions_of(tiling, tiles))
    cdef real* max_abs = own(winograd.max_abs, worker)
    if progress.largest_output == INFINITY:
        return
    if progress.box != piece:
        memset(max_abs, 0, box.frames * box.rows * box.columns * sizeof(real))
        transform_tiles(tiling, placed(winograd.inputs, own(winograd.input_memory, worker)), True,
                        &tiles, 0, winograd.sources, max_abs, worker)
        progress.box, progress.spoilt = piece, list_spoilt(winograd, &tiles, worker)

    cdef Transformed outputs = placed(winograd.outputs, own(winograd.output_memory, worker))
    cdef idx channel_block, channel_blocks, target = first
    while target < stop:
        channel_blocks = ceil_div(min(winograd.span, stop - target), tiling.lanes)
        multiply_span(winograd, outputs, tiles.frames * tiles.rows * tiles.columns, target, channel_blocks,
                      worker)
        for channel_block in range(channel_blocks):
            store_outputs(winograd, at_channel_block(outputs, channel_block), &tiles,
                          target + channel_block * tiling.lanes, worker)
        target += winograd.span
    if progress.spoilt:
        repair(winograd, &tiles, first, stop, worker)
    box = positions_of(tiling, tiles)
    apply_epilogue_to_box(tiling.job, &tiling.geometry, &box, first, stop - first)


cdef bint run_winograd(const Winograd* winograd) noexcept nogil:
    """Returns whether the target can be trusted."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef WinogradProgress* progress = winograd.progress
    cdef real output = 0, term = 0
    cdef int worker
    for worker in range(job.threads):
        progress[worker].box = -1
        progress[worker].largest_output = progress[worker].largest_term = 0
    for_each(winograd_piece, winograd, tiling.boxes.number * winograd.blocks, job.threads)
    for worker in range(job.threads):
        output = max(output, progress[worker].largest_output)
        term = max(term, progress[worker].largest_term)
    if not (output < INFINITY and term / CANCELLATION <= output):
        return False
    if not has_plain_target(&tiling.geometry):
        apply_epilogue_to_group(job)
    return True
