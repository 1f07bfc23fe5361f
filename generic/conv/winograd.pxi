"""The output and the input's gradient by Winograd's algorithm, a box of tiles at a time.

A piece of work transforms a box of the source, multiplies it by the transformed filters of a block
of target channels, and transforms back. Each guard looks at one tile and acts on that tile alone.
"""

from .common cimport ceil_div, for_each, idx, is_planar

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_filters.pxi"
include "winograd_gemm.pxi"
include "winograd_guards.pxi"
include "winograd_input.pxi"
include "winograd_output.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef void multiply_few_tiles(
    const Winograd* winograd, Transformed outputs, idx items, idx target, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx source = 0, sources = winograd.sources.count
    cdef FewTiles few
    few.outputs, few.tiles = outputs, items
    few.filter_block_step = sources * tiling.slots * tiling.lanes
    while source < sources:
        few.inputs, few.add = inputs_from(winograd, source, worker), source > 0
        few.filters = stored_filters(winograd, target, source)
        few.sources = run_in_chunk(winograd, source, sources)
        tiling.kernels.multiply_few(&few)
        source += few.sources


cdef void multiply_span(
    const Winograd* winograd, Transformed outputs, idx items, idx target, idx channels, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx t, depth, source, channel_blocks = ceil_div(channels, tiling.lanes)
    while winograd.fuses_filters and channel_blocks >= FEW_BLOCKS:
        multiply_few_tiles(winograd, outputs, items, target, worker)
        outputs, target = moved(outputs, FEW_BLOCKS), target + FEW_BLOCKS * tiling.lanes
        channel_blocks -= FEW_BLOCKS
    # One frame of a volume's filters and products fits the cache, where all would not.
    for t in range(tiling.depth_points if channel_blocks else 0):
        source = 0
        while source < winograd.sources.count:
            depth = run_in_chunk(winograd, source, winograd.sources.count)
            multiply_by_filters(
                tiling, moved(outputs, 0, 0, t),
                moved(inputs_from(winograd, source, worker), 0, 0, t),
                filters_for(winograd, target, channel_blocks, source, depth, t, worker), items,
                channel_blocks, depth, winograd.lacks + source if winograd.lacks else NULL,
                source > 0,
            )
            source += depth


cdef inline bint finishes_boxes(const WinogradTiling* tiling) noexcept nogil:
    """Whether a planar target gets its epilogue box by box, and not in a pass of its own."""
    return is_planar(tiling.job.target_layout) and has_plain_target(&tiling.geometry)


cdef void winograd_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef Winograd* winograd = <Winograd*>context
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef idx target = next_digit(&piece, winograd.blocks) * winograd.block
    cdef idx t, channels, stop = min(target + winograd.block, winograd.targets.count)
    cdef GridBox tiles = box_at(&tiling.boxes, piece), box = positions_of(tiling, tiles)
    cdef Transformed outputs = transformed_of(tiling, winograd.outputs, worker)
    if progress.box < 0 and winograd.filter_place == OWN_FILTERS:
        transform_own_filters(winograd, worker)
    if progress.box != piece:
        transform_source(winograd, &tiles, worker)
        guard_tiles(winograd, &tiles, worker)
        progress.box = piece
    while target < stop:
        channels = min(winograd.span, stop - target)
        multiply_span(winograd, outputs, tiles_in(&tiles), target, channels, worker)
        store_span(winograd, outputs, &tiles, target, channels, worker)
        for t in range(tiling.depth if finishes_boxes(tiling) else 0):
            box.t = t
            apply_epilogue_to_box(tiling.job, &tiling.geometry, &box, target, channels)
        target += channels


cdef bint run_winograd(Winograd* winograd, const ConvJob* job) noexcept nogil:
    """Returns whether a whole tile had to be computed from the definition."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef int worker
    winograd.tiling.job = job
    winograd.cancels_offsets = (job.packed[winograd.offsets_flag] != 0 if winograd.blocked >= 0
                                else cancels_offsets(job))
    winograd.fell_back = False
    fill_unreached(job)
    for worker in range(job.threads):
        progress_of(winograd, worker)[0] = WinogradProgress(box=-1, has_centres=False, span=-1)
    for_each(winograd_piece, winograd, tiling.boxes.number * winograd.blocks, job.threads)
    if is_planar(job.target_layout) and not finishes_boxes(tiling):
        apply_epilogue_to_group(job)
    return winograd.fell_back
