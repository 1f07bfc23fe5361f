"""mm's input gradient: multiplies gradOutput by every tap, and folds the strips into the input.

The other algorithms compute each element of the input from a padded gradOutput, which is mostly
zeros when the kernel is nearly as large as the image. Folding forms no such products.
"""

from .common cimport State, ceil_div, for_each, idx, real, round_up, scratch, times
from .convolution cimport FORWARD
from .gemm cimport Gemm, Indirection, fill_indirection
from .reorder cimport View

include "channels.pxi"
include "filters.pxi"
include "finish.pxi"
include "geometry.pxi"
include "job.pxi"
include "staging.pxi"


cdef enum:
    MOST_FOLDED_TAPS = 256  # the taps are added one by one, so a longer sum would drift
    FOLDED_BYTES = 96 << 10


# A piece of work owns some planes of some samples.
cdef struct Fold:
    const Job* job
    Geometry geometry  # the forward pass's, unfolded: its source is this pass's target
    Boxes boxes  # of one piece's samples
    Packing layout
    idx samples
    idx block, blocks
    idx run  # the planes of one product
    real* filters  # by target plane, tap and source plane
    idx* steps
    Buffers staged, sums, indirection


cdef inline bint can_fold(const Job* job) noexcept nogil:
    return job.sweeps[0].backward and 1 < job.taps <= MOST_FOLDED_TAPS


cdef void plan_fold(State* state, Fold* fold, const Job* job) noexcept nogil:
    cdef const idx* grid = &fold.geometry.grid[0]
    cdef Sweep sweeps[3]
    cdef idx reach[3]
    cdef idx i
    for i in range(3):
        sweeps[i], reach[i] = sweep_along(job.sweeps[i].axis, FORWARD), 1
    cut_geometry(state, &fold.geometry, sweeps, reach, job.batch, job.groups * job.targets,
                 job.groups * job.sources)
    if state.status:
        return
    cdef idx room = FOLDED_BYTES // sizeof(real), wanted = pieces_wanted(job)
    cdef idx volume = max(room // max(job.sources, job.taps), <idx>SMALL_BOX)
    fold.job = job
    fold.samples = even_share(job.batch, SMALL_BOX // fold.geometry.target.volume)
    fold.block = ceil_div(job.targets, ceil_div(wanted, ceil_div(job.batch, fold.samples)))
    fold.blocks = ceil_div(job.targets, fold.block)
    fold.boxes = divide(fold.samples * grid[0], grid[1], grid[2], volume,
                        even_share(grid[2], volume))
    fold.layout = layout_for(fold.boxes.size[0], fold.boxes.size[1], fold.boxes.size[2])
    fold.run = even_share(fold.block, room // (job.taps * fold.layout.part_step))

    fold.filters = filter_memory(state, job, job.targets * job.taps * job.sources)
    fold.staged = buffers_for(state, job, times(job.sources, fold.layout.part_step))
    fold.sums = buffers_for(state, job, fold.run * job.taps * fold.layout.part_step)
    fold.indirection = spot_buffers(state, job, fold.layout.part_step)
    fold.steps = <idx*>scratch(state, job.sources, sizeof(idx))
    for i in range(job.sources if fold.steps else 0):
        fold.steps[i] = i * fold.layout.part_step


cdef void fold_box(const Fold* fold, Box box, idx plane, idx stop, int worker) noexcept nogil:
    cdef const Job* job = fold.job
    cdef const Geometry* geometry = &fold.geometry
    cdef idx area = box.rows * box.columns, step = fold.layout.part_step, lanes = job.gemm.lanes
    cdef idx frame, tap, planes
    cdef View view
    for frame in range(box.frames):
        view = view_part(geometry, &geometry.target, 0, 0, box.frame + frame, &box)
        if is_one_run(&view):
            view.rows = view.y_end = 1
            view.columns = view.x_end = area
        job.reorder.gather(own(fold.staged, worker) + frame * area, step, box.columns, job.source,
                        geometry.target.volume, job.sources, &view)

    cdef Indirection* indirection = <Indirection*>own(fold.indirection, worker)
    cdef Gemm product = Gemm(
        rows=0, vectors=fill_indirection(indirection, lanes, round_up(box.frames * area, lanes), 0, 0),
        depth=job.sources, a=NULL, b=own(fold.staged, worker), a_row=job.sources, a_rows=NULL,
        a_steps=NULL, b_steps=fold.steps, indirection=indirection, c=own(fold.sums, worker), c_row=step,
        accumulate=False, row_bias=NULL, partial=NULL,
    )
    while plane < stop:
        planes = min(fold.run, stop - plane)
        product.rows, product.a = planes * job.taps, fold.filters + plane * job.taps * job.sources
        job.gemm.multiply(&product)
        for frame in range(box.frames):
            for tap in range(job.taps):
                view = view_part(geometry, &geometry.source, plane, tap, box.frame + frame, &box)
                job.reorder.scatter(product.c + tap * step + frame * area, job.taps * step,
                                 box.columns, job.target, geometry.source.volume, planes, &view,
                                 True)
        plane += planes


cdef void fold_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Fold* fold = <const Fold*>context
    cdef const Job* job = fold.job
    cdef idx first = next_digit(&piece, fold.blocks) * fold.block
    cdef idx sample, plane, number, stop = min(first + fold.block, job.targets)
    cdef Box box
    for sample in range(piece * fold.samples, min((piece + 1) * fold.samples, job.batch)):
        for plane in range(first, stop):
            fill_plane(job, sample * job.targets + plane, worker)
    for number in range(fold.boxes.number):
        box = box_at(&fold.boxes, number)
        box.frame += piece * fold.boxes.total[0]
        box.frames = min(box.frames, fold.geometry.frames - box.frame)
        if box.frames > 0:
            fold_box(fold, box, first, stop, worker)


cdef void run_fold(const Fold* fold) noexcept nogil:
    cdef const Job* job = fold.job
    for_each(fold_piece, fold, ceil_div(job.batch, fold.samples) * fold.blocks, job.threads)
    finish_group(job)
