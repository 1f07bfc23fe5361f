"""A 1x1 convolution of stride 1, which is a plain GEMM for each sample.

The batch is one sequence of vectors of positions, and a box is a run of them. The GEMM packs a box
as it multiplies the first filters, and prefetches the next box as it multiplies the others.
"""

from .common cimport ceil_div, for_each, idx, real, round_up
from .convolution cimport BACKWARD
from .gemm cimport GEMM_KC, Gemm, Indirection, Upcoming, even_share, fill_indirection, plain_gemm

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"


cdef enum:
    COPIED_BYTES = 64 << 10  # of a box, for one block of depth
    WIDEST_BOX = 120  # vectors
    PLANES_IN_L1 = 3  # So few are not copied, since they stay in L1 even if they share its sets.
    PAGE_BYTES = 4096
    STREAMS = 16  # The CPU follows so many planes by itself.


cdef struct Pointwise:
    const ConvJob* job
    idx length  # of a plane
    idx per_sample  # vectors, of which the last may overlap the one before it
    idx boxes
    idx block, blocks  # the target planes of one piece
    bint by_blocks  # whether neighbouring pieces share a block, and not a box
    Buffers packed, indirection, partial


cdef inline bint suits_pointwise(const ConvJob* job) noexcept nogil:
    return (is_pointwise(&job.sweeps[0].axis) and is_pointwise(&job.sweeps[1].axis)
            and is_pointwise(&job.sweeps[2].axis) and job.sweeps[2].axis.size >= job.gemm.lanes)


cdef inline idx block_depth(const ConvJob* job) noexcept nogil:
    """Less than a tile of filters reads the source once and in place, with no time to prefetch."""
    return STREAMS if job.targets < job.gemm.mr else GEMM_KC


cdef void plan_pointwise(Pointwise* pointwise, ConvJob* job) noexcept nogil:
    cdef idx lanes = job.gemm.lanes, wanted = pieces_for_threads(job)
    pointwise.length = job.sweeps[2].axis.size
    pointwise.per_sample = ceil_div(pointwise.length, lanes)
    cdef idx vectors = job.batch * pointwise.per_sample, depth = min(job.sources, block_depth(job))
    cdef idx most = min(COPIED_BYTES // (depth * lanes * <idx>sizeof(real)), <idx>WIDEST_BOX)
    most = max(min(most, vectors // wanted), 8)
    if has_large_filters(job):
        most = max(most, 16)
    pointwise.boxes = ceil_div(vectors, most)
    if wanted > 1 and vectors > 8:
        pointwise.boxes += pointwise.boxes % 2
    pointwise.block = min(job.targets, round_up(
        even_share(job.targets, min(256, job.targets * pointwise.boxes // wanted)), 4 * job.gemm.mr
    ))
    pointwise.blocks = ceil_div(job.targets, pointwise.block)
    # Threads that write to the same pages take cache lines from each other as they prefetch.
    pointwise.by_blocks = (
        job.batch < job.threads <= pointwise.blocks and job.targets > job.sources
        and pointwise.length * <idx>sizeof(real) < PAGE_BYTES * job.threads
    )

    most = (ceil_div(vectors, pointwise.boxes) + 3) * lanes
    pointwise.packed = buffers_for(job, round_up(most, job.gemm.nr) * depth)
    pointwise.indirection = indirection_buffers(job, most)
    pointwise.partial = buffers_for(job, most * pointwise.block * (job.sources > depth))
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


cdef inline idx source_offset(const ConvJob* job, PositionRun run) noexcept nogil:
    return run.sample * job.source_layout.sample + run.x


cdef Upcoming box_ahead(const Pointwise* pointwise, idx box) noexcept nogil:
    """The first block of depth of a box, as far as it lies in one sample."""
    cdef const ConvJob* job = pointwise.job
    cdef idx vector = box_start(pointwise, box)
    cdef PositionRun run = next_run(pointwise, &vector, box_start(pointwise, box + 1))
    return Upcoming(start=job.source + source_offset(job, run), rows=min(job.sources, <idx>GEMM_KC),
                    columns=run.length, row_step=job.source_layout.channel)


cdef void pointwise_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Pointwise* pointwise = <const Pointwise*>context
    cdef const ConvJob* job = pointwise.job
    if pointwise.by_blocks:
        piece = piece % pointwise.boxes * pointwise.blocks + piece // pointwise.boxes
    cdef idx target = next_digit(&piece, pointwise.blocks) * pointwise.block
    cdef idx vector = box_start(pointwise, piece), stop = box_start(pointwise, piece + 1)
    cdef Indirection* indirection = <Indirection*>buffer_of(job, pointwise.indirection, worker)
    cdef const real* filters = job.packed if job.direction == BACKWARD else job.weight
    cdef Gemm gemm = plain_gemm(job.gemm, min(pointwise.block, job.targets - target), 0,
                                job.sources)
    gemm.a, gemm.a_row = filters + target * job.sources, job.sources
    gemm.b, gemm.b_step, gemm.indirection = job.source, job.source_layout.channel, indirection
    gemm.c, gemm.c_row = job.target, job.target_layout.channel
    gemm.partial = buffer_of(job, pointwise.partial, worker)
    gemm.epilogue = gemm_epilogue(job, target)
    cdef PositionRun run
    while vector < stop:
        run = next_run(pointwise, &vector, stop)
        gemm.vectors += fill_indirection(
            indirection + gemm.vectors, job.gemm.lanes, run.length, source_offset(job, run),
            target_offset(job, run.sample, target) + run.x,
        )
    if job.sources > PLANES_IN_L1:
        gemm.b_copy = buffer_of(job, pointwise.packed, worker)
        if target + gemm.rows == job.targets and piece + 1 < pointwise.boxes:
            gemm.upcoming[0] = box_ahead(pointwise, piece + 1)
    gemm.kc = block_depth(job)
    job.gemm.multiply(&gemm)


cdef void run_pointwise(Pointwise* pointwise, const ConvJob* job) noexcept nogil:
    pointwise.job = job
    for_each(pointwise_piece, pointwise, pointwise.boxes * pointwise.blocks, job.threads)
