"""Turns Winograd's products into the target: the output transform, repairs and the epilogue.

A channels-last target is written where it lies, and gets the whole epilogue on the way. A planar
one gets its results through a buffer, with the bias alone.
"""

from libc.string cimport memset

from .common cimport Layout, ceil_div, idx, is_planar, real, round_up
from .gemm cimport (
    ACTIVATION_HARD_SWISH, ACTIVATION_NONE, Epilogue, Gemm, epilogue_from, has_late_steps,
    has_steps, plain_gemm,
)
from .reorder cimport View, Walk, steps_before, whole

include "geometry.pxi"
include "job.pxi"
include "winograd_filters.pxi"
include "winograd_gemm.pxi"
include "winograd_guards.pxi"
include "winograd_patch.pxi"
include "winograd_plan.pxi"
include "winograd_planar.pxi"
include "winograd_repair.pxi"
include "winograd_tiles.pxi"


# Where one slab of a box goes, for some channels of a span that share a phase of the target.
cdef struct Outlet:
    OutputTiles rows  # of the slab's first frame, with its ranges counted from the box's corner
    idx first  # its first channel in the span
    idx t_begin, t_end
    idx frame_step, residual_frame_step


cdef void aim_at_buffer(
    const Winograd* winograd, Outlet* outlet, const GridBox* box, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef OutputTiles* rows = &outlet.rows
    rows.data, rows.pixel = buffer_of(tiling.job, winograd.results, worker), tiling.lanes
    rows.pitch, rows.block_step = winograd.results_pitch, winograd.results_block_step
    rows.channels = round_up(rows.channels, tiling.lanes)
    rows.y_end, rows.x_end = box.rows, box.columns
    outlet.t_begin, outlet.t_end = 0, frames_in_grid(tiling, box.frame)
    outlet.frame_step, outlet.residual_frame_step = box.rows * rows.pitch, 0


cdef void aim_at_target(
    const Winograd* winograd, Outlet* outlet, const GridBox* box, Channel channel
) noexcept nogil:
    cdef const ConvJob* job = winograd.tiling.job
    cdef const PhaseGeometry* geometry = &winograd.tiling.geometry
    cdef const AxisPhases* axis = &geometry.target.axis[0]
    cdef Corner corner = corner_of(geometry, &geometry.target, channel.phase, 0, box)
    cdef OutputTiles* rows = &outlet.rows
    cdef Walk t = Walk(corner.position[0], axis[0].step, geometry.depth, axis[0].size)
    cdef Walk y = Walk(corner.position[1], axis[1].step, box.rows, axis[1].size)
    cdef Walk x = Walk(corner.position[2], axis[2].step, box.columns, axis[2].size)
    outlet.t_begin, outlet.t_end = steps_before(t, 0), steps_before(t, t.size)
    rows.y_begin, rows.y_end = steps_before(y, 0), steps_before(y, y.size)
    rows.x_begin, rows.x_end = steps_before(x, 0), steps_before(x, x.size)

    cdef idx start = (t.start * y.size + y.start) * x.size + x.start
    cdef idx frame = t.step * y.size * x.size
    cdef Layout layout = job.target_layout
    rows.data = job.target + corner.sample * layout.sample + start * layout.position + channel.plane
    rows.pixel, rows.pitch = x.step * layout.position, y.step * x.size * layout.position
    rows.block_step, outlet.frame_step = job.gemm.lanes, frame * layout.position
    layout = job.residual_layout
    rows.epilogue = epilogue_from(
        job.epilogue, channel.plane,
        corner.sample * layout.sample + start * layout.position + channel.plane,
    )
    rows.epilogue.by_column, rows.residual_pixel = True, x.step * layout.position
    rows.epilogue.residual_row = y.step * x.size * layout.position
    outlet.residual_frame_step = frame * layout.position


cdef inline void move_rows(OutputTiles* rows, const Outlet* outlet, idx t, idx y) noexcept nogil:
    """Turns a copy of the outlet's rows into those that start in this frame and row of the slab."""
    cdef const OutputTiles* first = &outlet.rows
    rows.data = first.data + t * outlet.frame_step + y * first.pitch
    rows.y_begin, rows.y_end = max(first.y_begin - y, 0), min(first.y_end - y, <idx>first.height)
    if first.epilogue.residual:
        rows.epilogue.residual = first.epilogue.residual + (t * outlet.residual_frame_step
                                                            + y * first.epilogue.residual_row)


cdef void finish_rows(const ConvJob* job, const OutputTiles* rows, bint only_late) noexcept nogil:
    """Applies the epilogue, or its late steps, to what has been stored."""
    if not (has_late_steps(&rows.epilogue) if only_late else has_steps(&rows.epilogue)):
        return
    cdef Epilogue epilogue = rows.epilogue
    cdef idx y
    if only_late:
        epilogue.scale = epilogue.bias = epilogue.slopes = NULL
        epilogue.clips = False
        if epilogue.activation == ACTIVATION_HARD_SWISH:
            epilogue.activation = ACTIVATION_NONE
    epilogue.residual_row = rows.residual_pixel
    for y in range(rows.y_begin, rows.y_end):
        epilogue.residual = NULL
        if rows.epilogue.residual and (epilogue.residual_after or not only_late):
            epilogue.residual = rows.epilogue.residual + (y * rows.epilogue.residual_row
                                                          + rows.x_begin * rows.residual_pixel)
        job.gemm.activate(rows.data + y * rows.pitch + rows.x_begin * rows.pixel, rows.pixel,
                          rows.x_end - rows.x_begin, rows.channels, &epilogue)


cdef void store_slab(
    const WinogradTiling* tiling, const Outlet* outlet, Transformed outputs, const GridBox* tiles,
    TileSizes* sizes,
) noexcept nogil:
    cdef idx t, row, item
    cdef OutputTiles rows = outlet.rows
    cdef Transformed products = outputs
    cdef bint finished, has_epilogue = has_steps(&outlet.rows.epilogue)
    for t in range(outlet.t_begin, outlet.t_end):
        for row in range(tiles.rows):
            move_rows(&rows, outlet, t, row * tiling.height)
            item = row * tiles.columns
            rows.bias = outlet.rows.bias + item * rows.bias_step
            products.data = moved(outputs, outlet.first // tiling.lanes, item, t).data
            if rows.y_begin < rows.y_end:
                finished = tiling.kernels.transform_output(&rows, &products, sizes + item)
                if has_epilogue:
                    finish_rows(tiling.job, &rows, finished)


cdef void store_repaired(
    const WinogradTiling* tiling, const Outlet* outlet, const SumsView* sums, idx row, idx column
) noexcept nogil:
    """Overwrites the tile in this row and column of a slab of a channels-last target."""
    cdef idx t, y, left = column * tiling.width
    cdef OutputTiles rows = outlet.rows
    rows.x_begin, rows.x_end = max(rows.x_begin, left), min(rows.x_end, left + tiling.width)
    if rows.x_begin >= rows.x_end:
        return
    cdef View view = whole(rows.x_end - rows.x_begin, rows.channels)
    view.row_step = rows.pixel
    for t in range(outlet.t_begin, outlet.t_end):
        move_rows(&rows, outlet, t, row * tiling.height)
        for y in range(rows.y_begin, rows.y_end):
            tiling.job.reorder.scatter(
                sums.data + sum_offset(sums, t, y, rows.x_begin - left) + outlet.first, 0,
                sums.pixel, rows.data + y * rows.pitch + rows.x_begin * rows.pixel, 0, 1, &view,
                False,
            )
        finish_rows(tiling.job, &rows, False)


cdef inline SumsView buffered_sums(const Outlet* outlet, idx row, idx column) noexcept nogil:
    """Those of the tile in this row and column of a slab that is on its way to a planar target."""
    cdef const OutputTiles* rows = &outlet.rows
    return SumsView(
        data=rows.data + row * rows.height * rows.pitch + column * rows.width * rows.pixel,
        frame_step=outlet.frame_step, pitch=rows.pitch, pixel=rows.pixel,
        block_step=rows.block_step,
    )


cdef idx fill_biases(
    const Winograd* winograd, real* biases, idx items, idx target, idx channels, int worker
) noexcept nogil:
    """Writes the span's bias, and after it each tile's own if any is centred.

    Returns how far apart the tiles' biases are, which is 0 if they all have the first.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx i, plane, channel_blocks = ceil_div(channels, tiling.lanes)
    for i in range(channel_blocks * tiling.lanes):
        plane = channel_at(winograd.targets, target + i).plane
        biases[i] = job.bias[plane] if job.bias and plane < job.targets else 0
    if not progress_of(winograd, worker).has_centres:
        return 0
    cdef Transformed sums = plain_filters_for(winograd, target, channel_blocks, worker)
    cdef Gemm gemm = plain_gemm(job.gemm, items, channel_blocks, winograd.sources.count)
    sums.data = buffer_of(job, winograd.slot_sums, worker)
    sums.item_step, sums.block_step = tiling.lanes, winograd.sources.count * tiling.lanes
    read_transformed(job.gemm, &gemm, sums)
    gemm.a, gemm.a_row = buffer_of(job, winograd.centres, worker), winograd.patch_pixel
    gemm.c, gemm.c_row = biases + winograd.span, winograd.span
    gemm.epilogue.by_column, gemm.epilogue.bias = True, biases
    job.gemm.multiply(&gemm)
    return winograd.span


cdef int open_outlets(
    const Winograd* winograd, Outlet* outlets, const GridBox* box, idx target, idx channels,
    int worker,
) noexcept nogil:
    """Describes where a span of one slab goes, and returns the number of outlets."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Outlet* outlet = outlets
    cdef Channel channel
    cdef idx first = 0
    while first < channels:
        outlet.rows = one_output_tile(tiling.height, tiling.width, 0, 0)
        outlet.first, outlet.rows.count = first, ceil_div(box.columns, tiling.width)
        outlet.rows.channels = channels - first
        if is_planar(tiling.job.target_layout):
            aim_at_buffer(winograd, outlet, box, worker)
        else:
            channel = channel_at(winograd.targets, target + first)
            outlet.rows.channels = min(channels - first, tiling.job.targets - channel.plane)
            aim_at_target(winograd, outlet, box, channel)
        first += round_up(outlet.rows.channels, tiling.lanes)
        outlet += 1
    return outlet - outlets


cdef bint stream_slab(
    const Winograd* winograd, Outlet outlet, Transformed outputs, const GridBox* tiles, GridBox box,
    idx first_item, idx target, idx channels, TileSizes* sizes, int worker,
) noexcept nogil:
    """Takes a slab to a planar target one channel block at a time, so that the buffer stays small.

    Returns False if a tile needs repair, which takes the whole span at once.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx item, t, slab = tiles.rows * tiles.columns
    for item in range(slab):
        if verdict_of(winograd, first_item + item, worker).needs_repair:
            return False
    outlet.rows.channels = tiling.lanes
    while outlet.first < channels:
        store_slab(tiling, &outlet, outputs, tiles, sizes)
        for t in range(outlet.t_end):
            box.t = t
            store_channels(tiling, outlet.rows.data + t * outlet.frame_step, winograd.results_pitch,
                           winograd.results_block_step, target + outlet.first,
                           min(tiling.lanes, channels - outlet.first), &box, worker)
        outlet.first += tiling.lanes
        outlet.rows.bias += tiling.lanes
    for item in range(slab):
        if not is_sound(sizes[item]):
            return False
    return True


cdef void store_span(
    Winograd* winograd, Transformed outputs, const GridBox* tiles, idx target, idx channels,
    int worker,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef TileSizes* sizes = <TileSizes*>buffer_of(tiling.job, winograd.sizes, worker)
    cdef real* biases = buffer_of(tiling.job, winograd.biases, worker)
    cdef idx bias_step = fill_biases(winograd, biases, tiles_in(tiles), target, channels, worker)
    cdef idx frame, item, row, column, i, t, count, slab = tiles.rows * tiles.columns
    cdef Outlet outlets[MOST_SPAN]
    cdef GridBox box = positions_of(tiling, tiles[0])
    cdef TileRun tile
    cdef SumsView sums
    cdef bint sound, planar = is_planar(tiling.job.target_layout)
    box.rows = min(box.rows, tiling.geometry.grid[1] - box.y)
    box.columns = min(box.columns, tiling.geometry.grid[2] - box.x)
    for frame in range(tiles.frames):
        box.frame, box.frames, box.t = tiles.frame + frame, 1, 0
        memset(sizes, 0, slab * sizeof(TileSizes))
        transform_depth(tiling, OUTPUT_TRANSFORM, tiling.depth, outputs, channels, slab, sizes)
        count = open_outlets(winograd, outlets, &box, target, channels, worker)
        for i in range(count):
            outlets[i].rows.bias = biases + outlets[i].first + (1 + frame * slab) * bias_step
            outlets[i].rows.bias_step = bias_step
        if planar and stream_slab(winograd, outlets[0], outputs, tiles, box, frame * slab, target,
                                  channels, sizes, worker):
            outputs = moved(outputs, 0, slab)
            continue
        for i in range(count):
            store_slab(tiling, &outlets[i], outputs, tiles, sizes)
        for item in range(slab):
            sound = is_sound(sizes[item])
            if not sound:
                winograd.fell_back = True
            elif not verdict_of(winograd, frame * slab + item, worker).needs_repair:
                continue
            tile = tile_run(winograd, tiles, frame * slab + item, 1, worker)
            row, column = item // tiles.columns, item % tiles.columns
            if planar:
                sums = buffered_sums(&outlets[0], row, column)
            else:  # The target has had its epilogue, so its sums are lost.
                sums = transform_again(winograd, moved(outputs, 0, item),
                                       tile.size[0] if sound else 0, channels, biases, worker)
            repair_tile(winograd, &sums, &tile, target, channels, biases, not sound, worker)
            for i in range(0 if planar else count):
                store_repaired(tiling, &outlets[i], &sums, row, column)
        for t in range(outlets[0].t_end if planar else 0):
            box.t = t
            store_channels(tiling, outlets[0].rows.data + t * outlets[0].frame_step,
                           winograd.results_pitch, winograd.results_block_step, target, channels,
                           &box, worker)
        outputs = moved(outputs, 0, slab)
