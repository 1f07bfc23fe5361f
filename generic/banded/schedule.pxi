"""Runs a plan. Each band of the last stage pulls the rows that it needs through the others."""

from .banded cimport ChainArrays, ChainPlan, ChainRequest, Stage
from .common cimport IDX_MAX, WorkerMemory, ceil_div, for_each, idx, real, worker_memory
from .gemm cimport even_share

include "costs.pxi"
include "dense.pxi"
include "depthwise.pxi"
include "gather.pxi"


cdef struct ChainJob:
    const ChainPlan* plan
    ChainArrays arrays
    WorkerMemory own


cdef void supply(Progress* progress, int s, Interval rows) noexcept nogil:
    """Makes the source of stage s hold these rows, which lie no higher than the last ones."""
    cdef const Stage* stage = &progress.plan.stages[s]
    cdef Rows* ring = &progress.images[s]
    if not stage.ring_size or rows.start == rows.stop or ring.columns.start == ring.columns.stop:
        return
    # A dense layer needs its rows in order, so its ring never wraps round.
    if rows.start >= ring.stop or not stage.layer.depthwise:
        ring.first = ring.stop = rows.start
    rows.start, ring.stop = ring.stop, rows.stop
    if s:
        compute(progress, s - 1, rows)
    else:
        gather_rows(progress, rows)


cdef void compute(Progress* progress, int s, Interval rows) noexcept nogil:
    """Computes these rows of stage s, band by band."""
    cdef const Stage* stage = &progress.plan.stages[s]
    cdef idx number, height = even_share(length_of(rows), stage.band)
    cdef Phase phase
    cdef Interval band = Interval(rows.start, rows.start)
    while band.stop < rows.stop:
        band = Interval(band.stop, min(band.stop + height, rows.stop))
        supply(progress, s, read_by(stage, 1, band))
        for number in range(stage.layer.phases):
            if not find_phase(&phase, progress, s, band, number):
                continue
            if stage.layer.depthwise:
                slide_phase(progress, s, &phase)
            else:
                multiply_phase(progress, s, &phase)


cdef inline Interval take_part(idx* number, idx total, idx size) noexcept nogil:
    """Takes the last digit off a number, and returns that part of an axis."""
    cdef idx parts = ceil_div(total, size), start = number[0] % parts * size
    number[0] //= parts
    return Interval(start, min(start + size, total))


cdef void start_box(const ChainJob* job, Progress* progress, idx box) noexcept nogil:
    """Empties the rings. Boxes are numbered by their sample, plane, rows, columns and channels."""
    cdef const ChainPlan* plan = job.plan
    cdef const ChainRequest* request = &plan.request
    cdef const Stage* stage = &plan.stages[request.count - 1]
    cdef Interval channels = take_part(&box, outputs_of(stage.layer), plan.cut.channels)
    cdef Interval columns = take_part(&box, stage.axis[2].out, plan.cut.columns)
    progress.rows = take_part(&box, stage.axis[1].out, plan.cut.rows)
    progress.plane = take_part(&box, stage.axis[0].out, 1).start
    cdef idx sample = box

    progress.plan, progress.arrays = plan, job.arrays
    progress.arrays.input += sample * request.input.sample
    if request.has_residual:
        progress.arrays.residual += sample * request.residual.sample
    if request.has_gate:
        progress.arrays.gate += sample * request.gate_sample
    progress.tables[0] = <idx*>(<char*>progress + plan.tables)
    progress.tables[1] = progress.tables[0] + plan.table_size

    cdef idx cell = stage.layer.axis[2].stride if stage.layer.transposed else 1
    progress.images[request.count] = Rows(
        data=(job.arrays.output + sample * request.output.sample + channels.start
              + columns.start * cell * request.output.axis[2]),
        strides=request.output, channels=channels, columns=columns, first=0, stop=0,
        capacity=IDX_MAX)
    cdef int s
    for s in reversed(range(request.count)):
        stage = &plan.stages[s]
        columns = read_by(stage, 2, columns)
        if not stage.layer.depthwise:
            channels = Interval(0, inputs_of(stage.layer))
        progress.images[s] = Rows(
            data=<real*>(<char*>progress + stage.ring), strides=stage.source, channels=channels,
            columns=columns, first=0, stop=-IDX_MAX, capacity=stage.ring_rows)
    if not plan.gathers:
        progress.images[0].capacity = IDX_MAX
        progress.images[0].data = (<real*>progress.arrays.input + channels.start
                                   + columns.start * request.input.axis[2])


cdef void run_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const ChainJob* job = <const ChainJob*>context
    cdef const ChainPlan* plan = job.plan
    cdef Progress* progress = <Progress*>(job.own.first + worker * job.own.step)
    cdef idx box = piece
    cdef Interval rows = take_part(&box, plan.cut.rows, plan.cut.piece_rows)
    if not rows.start or piece != progress.next_piece:
        start_box(job, progress, box)
    progress.next_piece = piece + 1
    compute(progress, plan.request.count - 1, Interval(
        progress.rows.start + rows.start, min(progress.rows.start + rows.stop, progress.rows.stop)))


cdef void run_chain(const ChainPlan* plan, ChainArrays arrays, char* workspace) noexcept nogil:
    cdef ChainJob job = ChainJob(plan=plan, arrays=arrays,
                                 own=worker_memory(&plan.workspace, workspace))
    cdef idx pieces = boxes_of(plan) * ceil_div(plan.cut.rows, plan.cut.piece_rows)
    cdef int worker
    for worker in range(plan.cut.threads):
        (<Progress*>(job.own.first + worker * job.own.step)).next_piece = -1
    for_each(run_piece, &job, pieces, plan.cut.threads)
