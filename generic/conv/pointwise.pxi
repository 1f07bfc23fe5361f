"""A 1x1 convolution of stride 1, which is a plain GEMM for each sample.

The batch is one sequence of vectors of positions, and a box is a run of them. Each vector's planes
are packed one after another, so that the GEMM reads them as a stream.
"""

from .common cimport ceil_div, for_each, idx, real, round_up, times
from .convolution cimport BACKWARD, PARAMETERS
from .gemm cimport Gemm, Indirection, even_share, fill_indirection, odd_lines, plain_gemm
from .reorder cimport View, whole

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"


cdef struct Pointwise:
    const ConvJob* job
    idx length  # of a plane
    idx per_sample  # vectors, of which the last may overlap the one before it
    idx boxes
    idx block, blocks  # the target planes of one piece
    idx vector_step
    Buffers packed, indirection, partial, held


cdef inline bint suits_pointwise(const ConvJob* job) noexcept nogil:
    return (is_pointwise(&job.sweeps[0].axis) and is_pointwise(&job.sweeps[1].axis)
            and is_pointwise(&job.sweeps[2].axis) and job.sweeps[2].axis.size >= job.gemm.lanes
            and job.direction != PARAMETERS)


cdef void plan_pointwise(Pointwise* pointwise, ConvJob* job) noexcept nogil:
    cdef idx lanes = job.gemm.lanes, wanted = pieces_wanted(job)
    pointwise.length = job.sweeps[2].axis.size
    pointwise.per_sample = ceil_div(pointwise.length, lanes)
    pointwise.vector_step = odd_lines(job.sources * lanes)
    cdef idx bytes_ = pointwise.vector_step * sizeof(real)
    cdef idx vectors = job.batch * pointwise.per_sample
    cdef idx most = max(min(PACKED_BYTES // bytes_, vectors // wanted),
                        min(16, 32 * PACKED_BYTES // bytes_), 2)
    pointwise.boxes = ceil_div(vectors, most)
    if wanted > 1 and vectors > 4:
        pointwise.boxes += pointwise.boxes % 2
    pointwise.block = job.targets
    if pointwise.boxes < wanted or job.targets > 256:
        pointwise.block = round_up(
            even_share(job.targets, min(256, job.targets * pointwise.boxes // wanted)),
            4 * job.gemm.mr,
        )
    pointwise.blocks = ceil_div(job.targets, pointwise.block)

    most = ceil_div(vectors, pointwise.boxes) + 3
    pointwise.packed = buffers_for(job, times(most, pointwise.vector_step))
    pointwise.indirection = indirection_buffers(job, most * lanes)
    pointwise.partial = buffers_for(job, most * lanes * pointwise.block)
    pointwise.held = buffers_for(job, 1, sizeof(idx))
    if job.direction == BACKWARD:
        reserve_packed(job, job.sources * job.targets)


cdef inline idx box_start(const Pointwise* pointwise, idx box) noexcept nogil:
    """Boxes hold pairs of vectors where they can, and never separate two that overlap."""
    cdef idx vectors = pointwise.job.batch * pointwise.per_sample
    if box >= pointwise.boxes:
        return vectors
    cdef idx start = <idx>(<double>vectors * box / pointwise.boxes) // 2 * 2
    return start + (start > 0 and pointwise.length % pointwise.job.gemm.lanes != 0
                    and (start + 1) % pointwise.per_sample == 0)


# Some of one sample's positions.
cdef struct PositionRun:
    idx sample, x, length


cdef inline PositionRun next_run(const Pointwise* pointwise, idx* vector, idx stop) noexcept nogil:
    cdef idx lanes = pointwise.job.gemm.lanes, first = vector[0] % pointwise.per_sample
    cdef idx count = min(stop - vector[0], pointwise.per_sample - first)
    vector[0] += count
    return PositionRun(sample=(vector[0] - 1) // pointwise.per_sample, x=first * lanes,
                       length=min(count * lanes, pointwise.length - first * lanes))


cdef void pack_run(const Pointwise* pointwise, real* packed, PositionRun run) noexcept nogil:
    cdef const ConvJob* job = pointwise.job
    cdef idx lanes = job.gemm.lanes, plane_step = job.source_layout.channel
    cdef View view = whole(run.length // lanes, lanes)
    view.first = run.sample * job.source_layout.sample + run.x
    job.reorder.gather(packed, lanes, pointwise.vector_step, job.source, plane_step, job.sources,
                       &view)
    if run.length % lanes:
        packed += view.rows * pointwise.vector_step
        view.first += run.length - lanes
        view.rows = view.y_end = 1
        job.reorder.gather(packed, lanes, 0, job.source, plane_step, job.sources, &view)


cdef void pointwise_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Pointwise* pointwise = <const Pointwise*>context
    cdef const ConvJob* job = pointwise.job
    cdef idx target = next_digit(&piece, pointwise.blocks) * pointwise.block
    cdef idx i, vector = box_start(pointwise, piece), stop = box_start(pointwise, piece + 1)
    cdef real* packed = buffer_of(job, pointwise.packed, worker)
    cdef Indirection* indirection = <Indirection*>buffer_of(job, pointwise.indirection, worker)
    cdef const real* filters = job.packed if job.direction == BACKWARD else job.weight
    cdef Gemm gemm = plain_gemm(job.gemm, min(pointwise.block, job.targets - target), 0,
                                job.sources)
    gemm.a, gemm.a_row = filters + target * job.sources, job.sources
    gemm.b, gemm.b_step, gemm.indirection = packed, job.gemm.lanes, indirection
    gemm.c, gemm.c_row = job.target, job.target_layout.channel
    gemm.partial = buffer_of(job, pointwise.partial, worker)
    cdef PositionRun run
    cdef bint is_packed = hold_box(job, pointwise.held, worker, piece)
    gemm.epilogue = gemm_epilogue(job, target)
    while vector < stop:
        run = next_run(pointwise, &vector, stop)
        if not is_packed:
            pack_run(pointwise, packed + gemm.vectors * pointwise.vector_step, run)
        gemm.vectors += fill_indirection(
            indirection + gemm.vectors, job.gemm.lanes, run.length, 0,
            target_offset(job, run.sample, target) + run.x,
        )
    for i in range(gemm.vectors):
        indirection[i].b = i * pointwise.vector_step
    job.gemm.multiply(&gemm)


cdef void run_pointwise(Pointwise* pointwise, const ConvJob* job) noexcept nogil:
    pointwise.job = job
    hold_nothing(job, pointwise.held)
    for_each(pointwise_piece, pointwise, pointwise.boxes * pointwise.blocks, job.threads)
