"""Cuts a pass into Winograd's tiles and boxes of them, and gives the transformed tiles buffers.

A *channel block* is as many channels as a vector has lanes. A tile reads a rectangle of *places*,
one for each point, or several square frames of them if the depth is transformed too. A filter
between two channels has a *slot* for each offset in its window, which holds a tap or a zero.
"""

from libc.string cimport memset

from .border cimport ZERO_BORDER
from .common cimport Axis, State, ceil_div, idx, real, round_up, scratch, sliding, times
from .gemm cimport NO_EPILOGUE, Epilogue, even_share, odd_lines
from .reorder cimport View

include "geometry.pxi"
include "job.pxi"


cdef extern from "conv/winograd.h" nogil:
    enum:
        POINTS "WINOGRAD_POINTS"
        MOST_POINTS "WINOGRAD_MOST_POINTS"
        LONGEST "WINOGRAD_LONGEST"
        FEW_TILES "WINOGRAD_FEW_TILES"
        FEW_BLOCKS "WINOGRAD_FEW_BLOCKS"

    ctypedef struct Patches:
        real* data
        idx count, step, pitch
        int height, width

    ctypedef struct UpcomingFilters:
        const real* data
        idx step, lane_step

    ctypedef struct Transformed:
        real* data
        idx point_step, block_step, item_step
        idx rows

    ctypedef struct InputTiles:
        const real* rows[MOST_POINTS]
        const idx* columns
        idx count, channels
        int width

    ctypedef struct InputFrames:
        const real* rows[6]
        const idx* columns
        idx count, channels
        int points

    ctypedef struct OutputTiles:
        real* data
        idx pitch, pixel, block_step
        idx count, channels
        int height, width
        idx y_begin, y_end, x_begin, x_end
        const real* bias
        idx bias_step
        Epilogue epilogue
        idx residual_pixel

    ctypedef struct FewTiles:
        Transformed outputs, inputs
        const real* filters
        idx filter_block_step, tiles, sources
        bint add

    ctypedef struct NarrowProducts:
        Transformed outputs, inputs, filters
        idx points, tiles, source_blocks
        bint add

    ctypedef struct TileSizes:
        real term, result

    ctypedef enum TransformKind:
        INPUT_TRANSFORM, FILTER_TRANSFORM, OUTPUT_TRANSFORM

    ctypedef struct DepthTransform:
        TransformKind kind
        int points, length
        idx channel_blocks, items

    ctypedef struct WinogradKernels:
        void load(real* vectors, idx pitch, idx pixel, const real* image, idx plane_step,
                  idx planes, const View* view, real* max_abs) nogil
        void store(const real* vectors, idx pitch, real* image, idx plane_step, idx planes,
                   const View* view) nogil
        void raise_max_abs(real* max_abs, const real* row, const idx* columns, idx count,
                           idx channels) nogil
        void subtract(real* pixels, const real* centre, idx count, idx channels) nogil
        void transform_input(Transformed to, const InputTiles* source) nogil
        void transform_input_block(Transformed to, const Patches* source, real* work) nogil
        void transform_filter(Transformed to, const Patches* source,
                              const UpcomingFilters* upcoming, real* work) nogil
        void multiply_few(const FewTiles* few) nogil
        void (*multiply_narrow)(const NarrowProducts* products) nogil
        bint transform_output(const OutputTiles* to, const Transformed* source,
                              TileSizes* sizes) nogil
        void transform_frames(real* to, idx frame_step, const InputFrames* source) nogil
        void transform_slices(real* to, const real* source, idx count, idx length, int points,
                              idx t) nogil
        void transform_depth(Transformed data, const DepthTransform* how, TileSizes* sizes) nogil
        real max_of_rectangle(const real* max_abs, idx pitch, idx rows, idx columns) nogil
        real min_of_rectangle(const real* max_abs, idx pitch, idx rows, idx columns) nogil
        void max_abs_of_columns(real* max_abs, const real* x, idx step, idx count, idx length) nogil
        void least_slices(real* least, const real* taps, const idx* kernel, idx length) nogil

    const WinogradKernels* winograd_kernels(int isa)


cdef enum:
    QUAD = 16 // sizeof(real)  # the elements of the narrowest vector
    FILTER_RUN = 16  # Filters are transformed this many at a time, which the L1 cache holds.


# The filter's size along each axis, which is the r of F(m, r), and the tile's points.
cdef struct TileShape:
    idx reach[3]
    int depth_points  # 1, 4 or 6
    int rows  # POINTS, or in a tile of one frame, MOST_POINTS if it is *tall* and 1 if it is *flat*


cdef inline int points_across(const TileShape* shape) noexcept nogil:
    return MOST_POINTS if shape.rows == 1 else POINTS


cdef struct WinogradTiling:
    const ConvJob* job
    const WinogradKernels* kernels
    PhaseGeometry geometry
    idx lanes
    int depth, height, width  # of a tile's outputs
    int depth_points, rows, across, points  # the points along each axis, and in all
    idx slots
    idx* taps  # by target phase, source phase and slot: the weight's tap, or -1
    GridBoxes boxes
    idx pitch, frame_step  # of `staged`
    Buffers staged  # one slab of a box of a planar array, with a channel block in the lanes
    Buffers planar  # a frame of the same, channel by channel
    Buffers columns  # of idx: where each column of a haloed box starts in a row, for two arrays
    Buffers work


cdef bint is_sequence_of_rows(const ConvJob* job) noexcept nogil:
    """Whether a kernel of one column is a dilated one along all the rows, laid end to end."""
    return (is_pointwise(&job.sweeps[2].axis) and job.border == ZERO_BORDER
            and job.upsampling[1] == job.upsampling[2] == 1
            and (job.sweeps[1].axis.stride == 1 or job.sweeps[2].axis.size == 1))


cdef AxisSweep sweep_along_rows(const ConvJob* job) noexcept nogil:
    cdef Axis axis = job.sweeps[1].axis
    cdef idx width = job.sweeps[2].axis.size
    axis.size, axis.out = axis.size * width, axis.out * width
    axis.pad, axis.pad_end = axis.pad * width, axis.pad_end * width
    axis.dilation = axis.dilation * width if axis.kernel > 1 else 1
    return sweep_along(axis, job.direction)


cdef AxisSweep winograd_sweep(const ConvJob* job, const TileShape* shape, int i) noexcept nogil:
    """Restates axis i so that its reach is as short as it can be.

    At stride 1, each dilation phase becomes an undilated convolution of its own. A backward pass
    subtracts only whole strides of the padding from its shifts.
    """
    cdef AxisSweep sweep = job.sweeps[i]
    if i and shape.rows == 1 and is_sequence_of_rows(job):
        sweep = sweep_along_rows(job) if i == 2 else sweep_along(sliding(1), job.direction)
    if (i or shape.depth_points > 1) and sweep.axis.stride == 1 and sweep.axis.kernel > 1:
        sweep.dilation_phases = sweep.step = sweep.axis.dilation
    if sweep.backward:
        sweep.skew -= sweep.skew % sweep.axis.stride
    return sweep


cdef void cut_tiling(
    State* state, WinogradTiling* tiling, const ConvJob* job, const TileShape* shape
) noexcept nogil:
    cdef PhaseGeometry* geometry = &tiling.geometry
    cdef const idx* reach = &geometry.reach[0]
    cdef AxisSweep sweeps[3]
    cdef idx i
    for i in range(3):
        sweeps[i] = winograd_sweep(job, shape, i)
    tiling.job, tiling.kernels, tiling.lanes = job, winograd_kernels(job.isa), job.gemm.lanes
    tiling.depth_points, tiling.rows = shape.depth_points, shape.rows
    tiling.across = points_across(shape)
    tiling.points = shape.depth_points * shape.rows * tiling.across
    tiling.depth = shape.depth_points + 1 - shape.reach[0]
    cut_geometry(state, geometry, sweeps, shape.reach, job.batch, job.source_layout,
                 job.target_layout, tiling.depth)
    if state.status:
        return
    tiling.height, tiling.width = shape.rows + 1 - reach[1], tiling.across + 1 - reach[2]
    tiling.slots = reach[0] * reach[1] * reach[2]

    cdef idx count = geometry.target.phases * geometry.source.phases * tiling.slots
    cdef TapPlace* places = <TapPlace*>scratch(state, job.taps, sizeof(TapPlace))
    tiling.taps = <idx*>scratch(state, count, sizeof(idx))
    if state.status:
        return
    place_taps(geometry, places)
    memset(tiling.taps, -1, count * sizeof(idx))
    cdef TapPlace place
    for i in range(job.taps):
        place = places[i]
        taps_between(tiling, place.source_phase, place.target_phase)[
            (place.t * reach[1] + place.y) * reach[2] + place.x
        ] = i


cdef inline bint magnifies_errors(const WinogradTiling* tiling) noexcept nogil:
    """Whether the output transform magnifies rounding errors so much that sums must be short."""
    return tiling.depth_points == 6 or tiling.rows > POINTS and sizeof(real) == 4


cdef inline idx* taps_between(
    const WinogradTiling* tiling, idx source_phase, idx target_phase
) noexcept nogil:
    cdef idx pair = target_phase * tiling.geometry.source.phases + source_phase
    return tiling.taps + pair * tiling.slots


cdef bint has_taps_in_order(const WinogradTiling* tiling) noexcept nogil:
    """Whether the slots of a source plane's phases hold the kernel's taps, in their order."""
    cdef idx i
    for i in range(tiling.job.taps):
        if tiling.taps[i] != i:
            return False
    return tiling.geometry.source.phases * tiling.slots == tiling.job.taps


cdef inline double tile_count(const WinogradTiling* tiling) noexcept nogil:
    cdef const PhaseGeometry* geometry = &tiling.geometry
    return (<double>geometry.frames * ceil_div(geometry.grid[1], tiling.height)
            * ceil_div(geometry.grid[2], tiling.width))


cdef GridBoxes boxes_of_tiles(const WinogradTiling* tiling, idx volume, idx width) noexcept nogil:
    """Boxes of at most `volume` tiles, of which at most `width` are in one row."""
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef idx rows = ceil_div(geometry.grid[1], tiling.height)
    cdef idx columns = ceil_div(geometry.grid[2], tiling.width)
    return divide(geometry.frames, rows, columns, volume, even_share(columns, min(width, volume)))


cdef void use_boxes(WinogradTiling* tiling, GridBoxes boxes) noexcept nogil:
    cdef const ConvJob* job = tiling.job
    cdef idx rows = (boxes.size[1] - 1) * tiling.height + tiling.rows
    cdef idx columns = (boxes.size[2] - 1) * tiling.width + tiling.across
    tiling.boxes = boxes
    tiling.pitch = odd_lines(columns * tiling.lanes)
    tiling.frame_step = odd_lines(rows * tiling.pitch)
    tiling.staged = buffers_for(job, tiling.depth_points * tiling.frame_step)
    tiling.planar = buffers_for(job, odd_lines(rows * columns) * tiling.lanes)
    tiling.columns = buffers_for(job, 2 * columns, sizeof(idx))
    tiling.work = buffers_for(
        job, tiling.rows * (max(columns, FILTER_RUN * POINTS) + POINTS) * tiling.lanes
    )


cdef inline idx tiles_in(const GridBox* tiles) noexcept nogil:
    return tiles.frames * tiles.rows * tiles.columns


cdef inline GridBox positions_of(const WinogradTiling* tiling, GridBox box) noexcept nogil:
    """The grid positions of a box of tiles. The last tiles may overhang the grid."""
    return GridBox(frame=box.frame, frames=box.frames, t=0, y=box.y * tiling.height,
                   rows=box.rows * tiling.height, x=box.x * tiling.width,
                   columns=box.columns * tiling.width)


cdef inline GridBox places_of(const WinogradTiling* tiling, GridBox box) noexcept nogil:
    return with_halo(&tiling.geometry, positions_of(tiling, box))


cdef inline idx frames_in_grid(const WinogradTiling* tiling, idx frame) noexcept nogil:
    """How many frames of a slab of tiles do not overhang the grid."""
    cdef const PhaseGeometry* geometry = &tiling.geometry
    if tiling.depth == 1:
        return 1
    frame //= geometry.dilation_phases[1] * geometry.dilation_phases[2]
    return min(<idx>tiling.depth, geometry.grid[0] - frame % geometry.slabs * tiling.depth)


# Transformed patches in a buffer for each worker.
cdef struct TransformedBuffers:
    Transformed steps  # whose `data` is NULL
    Buffers memory


cdef inline Transformed steps_by_block(
    const WinogradTiling* tiling, idx channels, idx items
) noexcept nogil:
    """The layout (point, channel block, item, lane), without its memory."""
    cdef idx block_step = odd_lines(items * tiling.lanes)
    return Transformed(data=NULL, block_step=block_step, item_step=tiling.lanes, rows=tiling.rows,
                       point_step=odd_lines(times(block_step, ceil_div(channels, tiling.lanes))))


cdef inline Transformed steps_by_item(
    const WinogradTiling* tiling, idx channels, idx items
) noexcept nogil:
    """The layout (point, item, channel), without its memory."""
    cdef idx item_step = round_up(channels, tiling.lanes)
    return Transformed(data=NULL, block_step=tiling.lanes, item_step=item_step, rows=tiling.rows,
                       point_step=odd_lines(items * item_step))


cdef TransformedBuffers transformed_buffers(
    const WinogradTiling* tiling, Transformed steps, idx frames
) noexcept nogil:
    cdef idx size = times(steps.point_step, tiling.rows * tiling.across * frames)
    return TransformedBuffers(steps=steps, memory=buffers_for(tiling.job, size))


cdef inline Transformed transformed_of(
    const WinogradTiling* tiling, TransformedBuffers buffers, int worker
) noexcept nogil:
    buffers.steps.data = buffer_of(tiling.job, buffers.memory, worker)
    return buffers.steps


cdef inline Transformed moved(
    Transformed transformed, idx channel_block, idx item=0, idx t=0
) noexcept nogil:
    """The same from this channel block, item and frame of points on."""
    transformed.data += channel_block * transformed.block_step + item * transformed.item_step
    transformed.data += t * transformed.rows * POINTS * transformed.point_step
    return transformed


cdef inline void transform_depth(
    const WinogradTiling* tiling, TransformKind kind, idx length, Transformed data, idx channels,
    idx items, TileSizes* sizes=NULL,
) noexcept nogil:
    cdef DepthTransform how
    if tiling.depth_points > 1:
        how = DepthTransform(kind=kind, points=tiling.depth_points, length=length,
                             channel_blocks=ceil_div(channels, tiling.lanes), items=items)
        tiling.kernels.transform_depth(data, &how, sizes)


cdef void transform_frames(
    const WinogradTiling* tiling, real* data, idx frame_step, idx length
) noexcept nogil:
    """The input transform along the depth, in place, of `length` elements in each frame."""
    cdef idx t, start = 0
    cdef InputFrames frames
    frames.columns, frames.count, frames.channels = &start, 1, length
    frames.points = tiling.depth_points
    for t in range(tiling.depth_points):
        frames.rows[t] = data + t * frame_step
    if tiling.depth_points > 1:
        tiling.kernels.transform_frames(data, frame_step, &frames)


cdef inline OutputTiles one_output_tile(
    int height, int width, idx pixel, idx block_step
) noexcept nogil:
    """A whole tile in a buffer. The caller sets `data` and `channels`."""
    return OutputTiles(
        data=NULL, pitch=width * pixel, pixel=pixel, block_step=block_step, count=1, channels=0,
        height=height, width=width, y_begin=0, y_end=height, x_begin=0, x_end=width, bias=NULL,
        bias_step=0, epilogue=NO_EPILOGUE, residual_pixel=0,
    )
