"""Moves boxes of Winograd's tiles between the arrays and the transformed domain.

A *channel block* is as many channels as a vector has lanes.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, idx, real, scratch, times
from .gemm cimport even_share, odd_lines
from .reorder cimport View, whole

include "channels.pxi"
include "geometry.pxi"
include "job.pxi"


cdef extern from "conv/winograd.h" nogil:
    enum:
        POINTS "WINOGRAD_POINTS"

    ctypedef struct Patches:
        real* data
        idx count, step, pitch
        int height, width

    ctypedef struct Transformed:
        real* data
        idx point_step, block_step

    ctypedef struct WinogradKernels:
        void load(real* vectors, idx pitch, const real* image, idx plane_step, const View* view,
                  real* max_abs) nogil
        real store(const real* vectors, idx pitch, real* image, idx plane_step,
                   const View* view) nogil
        void transform_input(Transformed to, const Patches* source, real* work) nogil
        void transform_filter(Transformed to, const Patches* source, real* work) nogil
        real transform_output(const Patches* to, Transformed source, const real* bias,
                              real* work) nogil
        real max_of_rectangle(const real* max_abs, idx pitch, idx rows, idx columns) nogil
        real min_of_rectangle(const real* max_abs, idx pitch, idx rows, idx columns) nogil
        void max_abs_of_columns(real* max_abs, const real* x, idx step, idx count, idx length) nogil

    const WinogradKernels* winograd_kernels(int isa)


cdef enum:
    QUAD = 16 // sizeof(real)  # the fewest columns that the kernels `load` and `store` can take
    # The promised accuracy leaves float64 four times float32's room for cancellation.
    HEADROOM = 1 + 3 * (sizeof(real) // 8)
    FILTER_RUN = 16  # Filters are transformed this many at a time, which the L1 cache holds.


cdef struct WinogradTiling:
    const ConvJob* job
    const WinogradKernels* kernels
    PhaseGeometry geometry
    idx lanes
    int height, width  # of a tile's outputs
    idx slots  # reach[1] * reach[2]: the size of a filter between two channels
    idx* taps  # by target phase, source phase and slot: the weight's tap, or -1
    GridBoxes boxes
    idx pitch  # of `vectors`
    Buffers vectors  # one frame of a box, with a channel block in the lanes
    Buffers planar  # the same, channel by channel
    Buffers work


cdef inline AxisSweep winograd_sweep(const ConvJob* job, int i) noexcept nogil:
    """Restates axis i so that its reach is as short as it can be.

    At stride 1, each dilation phase becomes an undilated convolution of its own. A backward pass
    subtracts only whole strides of the padding from its shifts.
    """
    cdef AxisSweep sweep = job.sweeps[i]
    if i and sweep.axis.stride == 1 and sweep.axis.kernel > 1:
        sweep.dilation_phases = sweep.step = sweep.axis.dilation
    if sweep.backward:
        sweep.skew -= sweep.skew % sweep.axis.stride
    return sweep


cdef void cut_tiling(
    State* state, WinogradTiling* tiling, const ConvJob* job, const idx* reach
) noexcept nogil:
    cdef PhaseGeometry* geometry = &tiling.geometry
    cdef AxisSweep sweeps[3]
    cdef idx i
    for i in range(3):
        sweeps[i] = winograd_sweep(job, i)
    tiling.job, tiling.kernels, tiling.lanes = job, winograd_kernels(job.isa), job.gemm.lanes
    cut_geometry(state, geometry, sweeps, reach, job.batch, job.source_layout, job.target_layout)
    if state.status:
        return
    tiling.height = POINTS + 1 - geometry.reach[1]
    tiling.width = POINTS + 1 - geometry.reach[2]
    tiling.slots = geometry.reach[1] * geometry.reach[2]

    cdef idx count = geometry.target.phases * geometry.source.phases * tiling.slots
    cdef TapPlace* places = <TapPlace*>scratch(state, job.taps, sizeof(TapPlace))
    tiling.taps = <idx*>scratch(state, count, sizeof(idx))
    if state.status:
        return
    place_taps(geometry, places)
    memset(tiling.taps, -1, count * sizeof(idx))
    for i in range(job.taps):
        tiling.taps[(places[i].target_phase * geometry.source.phases + places[i].source_phase)
                    * tiling.slots + places[i].y * geometry.reach[2] + places[i].x] = i


cdef inline double tile_count(const WinogradTiling* tiling) noexcept nogil:
    cdef const PhaseGeometry* geometry = &tiling.geometry
    return (<double>geometry.frames * ceil_div(geometry.grid[1], tiling.height)
            * ceil_div(geometry.grid[2], tiling.width))


cdef void divide_tiles(WinogradTiling* tiling, idx volume) noexcept nogil:
    """Makes boxes of at most `volume` tiles."""
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef idx rows = ceil_div(geometry.grid[1], tiling.height)
    cdef idx columns = ceil_div(geometry.grid[2], tiling.width)
    tiling.boxes = divide(geometry.frames, rows, columns, volume, even_share(columns, volume))
    rows = (tiling.boxes.size[1] - 1) * tiling.height + POINTS
    columns = (tiling.boxes.size[2] - 1) * tiling.width + POINTS
    tiling.pitch = odd_lines(columns * tiling.lanes)
    tiling.vectors = buffers_for(tiling.job, rows * tiling.pitch)
    tiling.planar = buffers_for(tiling.job, odd_lines(rows * columns) * tiling.lanes)
    tiling.work = buffers_for(tiling.job,
                              POINTS * (max(columns, FILTER_RUN * POINTS) + POINTS) * tiling.lanes)


# Transformed patches in a buffer for each worker.
cdef struct TransformedBuffers:
    Transformed steps  # whose `data` is NULL
    Buffers memory


cdef inline Transformed transformed_steps(
    const WinogradTiling* tiling, idx channels, idx items
) noexcept nogil:
    """The steps of `channels` channels of `items` patches, without their memory."""
    cdef idx block_step = odd_lines(items * tiling.lanes)
    return Transformed(data=NULL, block_step=block_step,
                       point_step=odd_lines(times(block_step, ceil_div(channels, tiling.lanes))))


cdef TransformedBuffers transformed_buffers(
    const WinogradTiling* tiling, idx channels, idx items
) noexcept nogil:
    cdef Transformed steps = transformed_steps(tiling, channels, items)
    cdef idx size = times(steps.point_step, POINTS * POINTS)
    return TransformedBuffers(steps=steps, memory=buffers_for(tiling.job, size))


cdef inline Transformed transformed_of(
    const WinogradTiling* tiling, TransformedBuffers buffers, int worker
) noexcept nogil:
    buffers.steps.data = buffer_of(tiling.job, buffers.memory, worker)
    return buffers.steps


cdef inline Transformed at_channel_block(
    Transformed transformed, idx channel_block, idx offset=0
) noexcept nogil:
    transformed.data += channel_block * transformed.block_step + offset
    return transformed


cdef inline GridBox positions_of(const WinogradTiling* tiling, GridBox box) noexcept nogil:
    """The grid positions of a box of tiles. The last tiles may overhang the grid."""
    return GridBox(frame=box.frame, frames=box.frames, y=box.y * tiling.height,
                   rows=box.rows * tiling.height, x=box.x * tiling.width,
                   columns=box.columns * tiling.width)


cdef inline bint suits_lanes(
    const WinogradTiling* tiling, const PhasedArray* side, const View* view, idx channels
) noexcept nogil:
    """Whether load and store can work on the array itself."""
    return (side.phases == 1 and channels == tiling.lanes and view.x_step == 1
            and view.x_end - view.x_begin >= QUAD)


cdef void load_channel_block(
    const WinogradTiling* tiling, const PhasedArray* side, idx channel, idx channels,
    const GridBox* box, real* max_abs, int worker,
) noexcept nogil:
    """Fills the worker's `vectors` from a box of one frame."""
    cdef real* vectors = buffer_of(tiling.job, tiling.vectors, worker)
    cdef View view = view_phase(&tiling.geometry, side, channel, 0, 0, box)
    if suits_lanes(tiling, side, &view, channels):
        tiling.kernels.load(vectors, tiling.pitch, array_of(tiling.job, &tiling.geometry, side),
                            side.layout.channel, &view, max_abs)
        return
    cdef real* planar = buffer_of(tiling.job, tiling.planar, worker)
    cdef PackedSteps layout = packed_steps(1, box.rows, max(box.columns, <idx>QUAD))
    cdef idx step = layout.channel_step
    move_channels(tiling.job, &tiling.geometry, True, box, ChannelRange(
        side=side, first=channel, count=channels, phases=side.phases, buffer=planar, layout=layout
    ))
    memset(planar + channels * step, 0, (tiling.lanes - channels) * step * sizeof(real))
    view = whole(box.rows, layout.pitch)
    tiling.kernels.load(vectors, tiling.pitch, planar, step, &view, max_abs)


cdef real store_channel_block(
    const WinogradTiling* tiling, idx channel, idx channels, const GridBox* box, int worker
) noexcept nogil:
    """Writes the worker's `vectors` to one frame of the target. Returns what `store` does."""
    cdef const PhasedArray* side = &tiling.geometry.target
    cdef real* vectors = buffer_of(tiling.job, tiling.vectors, worker)
    cdef View view = target_view(&tiling.geometry, channel, 0, box)
    if suits_lanes(tiling, side, &view, channels):
        return tiling.kernels.store(vectors, tiling.pitch, tiling.job.target, side.layout.channel,
                                    &view)
    cdef real* planar = buffer_of(tiling.job, tiling.planar, worker)
    cdef PackedSteps layout = packed_steps(1, box.rows, max(box.columns, <idx>QUAD))
    cdef idx i
    for i in range(box.rows if layout.pitch > box.columns else 0):
        memset(vectors + i * tiling.pitch + box.columns * tiling.lanes, 0,
               (layout.pitch - box.columns) * tiling.lanes * sizeof(real))
    view = whole(box.rows, layout.pitch)
    cdef real size = tiling.kernels.store(vectors, tiling.pitch, planar, layout.channel_step, &view)
    move_channels(tiling.job, &tiling.geometry, False, box, ChannelRange(
        side=side, first=channel, count=channels, phases=side.phases, buffer=planar, layout=layout
    ))
    return size


cdef inline Patches tile_row(
    const WinogradTiling* tiling, const GridBox* tiles, idx row, int worker
) noexcept nogil:
    return Patches(
        data=buffer_of(tiling.job, tiling.vectors, worker) + row * tiling.height * tiling.pitch,
        count=tiles.columns, step=tiling.width * tiling.lanes, pitch=tiling.pitch,
        height=tiling.height, width=tiling.width,
    )


cdef void transform_tiles(
    const WinogradTiling* tiling, Transformed to, bint of_source, const GridBox* tiles, idx first,
    idx channels, real* max_abs, int worker,
) noexcept nogil:
    """The input transform of the source, or the filter transform of gradOutput, the target.

    `max_abs`, unless NULL, is raised to the largest magnitude at each place of the haloed box.
    """
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef GridBox box = positions_of(tiling, tiles[0])
    cdef real* work = buffer_of(tiling.job, tiling.work, worker)
    cdef idx channel_block, frame, row
    cdef Patches patches
    cdef Transformed items
    if of_source:
        box = with_halo(geometry, box)
    for channel_block in range(ceil_div(channels, tiling.lanes)):
        items = at_channel_block(to, channel_block)
        for frame in range(tiles.frames):
            box.frame, box.frames = tiles.frame + frame, 1
            load_channel_block(tiling, &geometry.source if of_source else &geometry.target,
                               first + channel_block * tiling.lanes,
                               min(tiling.lanes, channels - channel_block * tiling.lanes), &box,
                               max_abs + frame * box.rows * box.columns if max_abs else NULL,
                               worker)
            for row in range(tiles.rows):
                patches = tile_row(tiling, tiles, row, worker)
                if of_source:
                    tiling.kernels.transform_input(items, &patches, work)
                else:
                    tiling.kernels.transform_filter(items, &patches, work)
                items.data += tiles.columns * tiling.lanes
