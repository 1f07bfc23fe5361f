"""A backward pass that multiplies the source by every tap, and adds the columns into the target.

The other algorithms compute each element of the target from a padded source, which is mostly
zeros when the kernel is nearly as large as the image. col2im multiplies no padding.
"""

from .common cimport State, ceil_div, for_each, idx, real, round_up, times
from .convolution cimport BACKWARD, FORWARD
from .gemm cimport Gemm, even_share, plain_gemm
from .reorder cimport View

include "channels.pxi"
include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"


cdef enum:
    MOST_COL2IM_TAPS = 256  # The taps are added one by one, so a longer sum would drift.
    COLUMN_BYTES = 96 << 10


# A piece of work owns some planes of some samples. Where those are too few, it takes one *band* of
# the boxes. Only neighbouring bands add to the same elements, so the even ones go first, and then
# the odd ones.
cdef struct Col2im:
    const ConvJob* job
    PhaseGeometry geometry  # That of the forward pass by im2col, with source and target exchanged.
    GridBoxes boxes  # of one piece's samples
    PackedSteps layout
    idx samples  # of one piece
    idx block, blocks  # the target planes of one piece, and how many such blocks there are
    idx band, bands  # the boxes of one piece, and how many such bands there are
    idx parity  # of the bands that are running
    idx run  # the target planes of one GEMM
    Buffers packed, sums


cdef inline bint suits_col2im(const ConvJob* job) noexcept nogil:
    return job.direction == BACKWARD and 1 < job.taps <= MOST_COL2IM_TAPS


cdef idx narrowest_band(const Col2im* col2im, const AxisSweep* sweeps) noexcept nogil:
    """The fewest boxes that keep their two neighbours from adding to the same elements."""
    cdef const GridBoxes* boxes = &col2im.boxes
    cdef idx frames = full_reach(&sweeps[0]) - 1, rows = full_reach(&sweeps[1]) - 1
    if frames:
        return ceil_div(frames, boxes.size[0]) * boxes.count[1] * boxes.count[2]
    return max(ceil_div(rows, boxes.size[1]), 1) * boxes.count[2]


cdef void plan_col2im(State* state, Col2im* col2im, ConvJob* job) noexcept nogil:
    cdef const idx* grid = &col2im.geometry.grid[0]
    cdef AxisSweep sweeps[3]
    cdef idx reach[3]
    cdef idx i
    for i in range(3):
        sweeps[i], reach[i] = sweep_along(job.sweeps[i].axis, FORWARD), 1
    cut_geometry(state, &col2im.geometry, sweeps, reach, job.batch, job.target_layout,
                 job.source_layout)
    if state.status:
        return
    cdef idx room = COLUMN_BYTES // sizeof(real), wanted = pieces_wanted(job)
    cdef idx volume = max(room // max(job.sources, job.taps), <idx>SMALL_BOX)
    col2im.samples = even_share(job.batch, SMALL_BOX // (grid[0] * grid[1] * grid[2]))
    col2im.boxes = divide(col2im.samples * grid[0], grid[1], grid[2], volume,
                          even_share(grid[2], volume))
    cdef idx pieces = ceil_div(job.batch, col2im.samples), boxes = col2im.boxes.number
    col2im.band = boxes
    if pieces < wanted:
        col2im.band = round_up(ceil_div(boxes, 2 * ceil_div(wanted, pieces)),
                               narrowest_band(col2im, sweeps))
    if 4 * col2im.band > boxes:
        col2im.band = boxes
    col2im.bands = ceil_div(boxes, col2im.band)
    pieces *= ceil_div(col2im.bands, 2)
    col2im.block = ceil_div(job.targets, ceil_div(pieces_for_threads(job), pieces))
    col2im.blocks = ceil_div(job.targets, col2im.block)
    col2im.layout = packed_steps(col2im.boxes.size[0], col2im.boxes.size[1], col2im.boxes.size[2])
    col2im.run = even_share(col2im.block, room // (job.taps * col2im.layout.channel_step))

    reserve_packed(job, job.targets * job.taps * job.sources)
    col2im.packed = buffers_for(job, times(job.sources, col2im.layout.channel_step))
    col2im.sums = buffers_for(job, col2im.run * job.taps * col2im.layout.channel_step)


cdef void col2im_box(
    const Col2im* col2im, GridBox box, idx plane, idx stop, int worker
) noexcept nogil:
    cdef const ConvJob* job = col2im.job
    cdef const PhaseGeometry* geometry = &col2im.geometry
    cdef idx area = box.rows * box.columns, step = col2im.layout.channel_step
    cdef idx frame, tap, planes, lanes = job.gemm.lanes
    cdef View view
    for frame in range(box.frames):
        view = target_view(geometry, 0, frame, &box)
        if is_one_run(&view):
            view.rows = view.y_end = 1
            view.columns = view.x_end = area
        job.reorder.gather(buffer_of(job, col2im.packed, worker) + frame * area, step, box.columns,
                           job.source, geometry.target.layout.channel, job.sources, &view)

    cdef Gemm gemm = plain_gemm(job.gemm, 0, ceil_div(box.frames * area, lanes), job.sources)
    gemm.a_row, gemm.b, gemm.b_step = job.sources, buffer_of(job, col2im.packed, worker), step
    gemm.missing = gemm.vectors * lanes - box.frames * area  # Stale subnormals there are slow.
    gemm.c, gemm.c_row = buffer_of(job, col2im.sums, worker), step
    while plane < stop:
        planes = min(col2im.run, stop - plane)
        gemm.rows, gemm.a = planes * job.taps, job.packed + plane * job.taps * job.sources
        job.gemm.multiply(&gemm)
        for frame in range(box.frames):
            for tap in range(job.taps):
                view = view_phase(geometry, &geometry.source, plane, tap, frame, &box)
                job.reorder.scatter(gemm.c + tap * step + frame * area, job.taps * step,
                                    box.columns, job.target, geometry.source.layout.channel, planes,
                                    &view, True)
        plane += planes


cdef inline idx running_bands(const Col2im* col2im) noexcept nogil:
    return (col2im.bands + 1 - col2im.parity) // 2


cdef void col2im_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Col2im* col2im = <const Col2im*>context
    cdef const ConvJob* job = col2im.job
    cdef idx first = next_digit(&piece, col2im.blocks) * col2im.block
    cdef idx start = (2 * next_digit(&piece, running_bands(col2im)) + col2im.parity) * col2im.band
    cdef idx sample, plane, number, stop = min(first + col2im.block, job.targets)
    cdef GridBox box
    for sample in range(piece * col2im.samples, min((piece + 1) * col2im.samples, job.batch)):
        for plane in range(first, stop if col2im.bands == 1 else first):
            fill_plane(job, sample * job.targets + plane, worker)
    for number in range(start, min(start + col2im.band, col2im.boxes.number)):
        box = box_at(&col2im.boxes, number)
        box.frame += piece * col2im.boxes.total[0]
        box.frames = min(box.frames, col2im.geometry.frames - box.frame)
        if box.frames > 0:
            col2im_box(col2im, box, first, stop, worker)


cdef void run_col2im(Col2im* col2im, const ConvJob* job) noexcept nogil:
    cdef idx parity, pieces = ceil_div(job.batch, col2im.samples) * col2im.blocks
    col2im.job = job
    if col2im.bands > 1:
        for_each(fill_plane, job, job.batch * job.targets, job.threads)
    for parity in range(min(col2im.bands, 2)):
        col2im.parity = parity
        for_each(col2im_piece, col2im, pieces * running_bands(col2im), job.threads)
    apply_epilogue_to_group(job)
