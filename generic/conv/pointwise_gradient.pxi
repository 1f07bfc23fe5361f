"""The weight's gradient of a 1x1 convolution of stride 1: a GEMM whose depth is the positions.

One of the two arrays is the GEMM's a, and is read where it lies. A box of the other is transposed
into panels, which is less work if that is the array with fewer planes.
"""

from libc.string cimport memset

from .common cimport Layout, ceil_div, idx, real, round_up
from .gemm cimport GEMM_KC, Gemm, Upcoming, even_share, plain_gemm, read_panels

include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"


cdef struct PointwiseGradient:
    WeightGradient gradient
    GridBoxes boxes  # whose frames are samples, each of one row
    Buffers panels, positions


# A block's planes of the input or of gradOutput.
cdef struct PlaneRange:
    const real* first
    Layout layout
    idx count


cdef enum:
    PLANES_IN_PLACE = 288  # the most in a block
    PLANES_IN_PANELS = 128
    TRANSPOSE_DEPTH = 8  # Transposing a vector costs as much as this many multiply-adds.


cdef inline double work_with_panels(const ConvJob* job, idx planes, idx others) noexcept nogil:
    """The multiply-adds of vectors for each position, if `planes` planes are transposed."""
    cdef idx transposes = ceil_div(others, PLANES_IN_PLACE)
    return <double>ceil_div(planes, job.gemm.lanes) * (others + TRANSPOSE_DEPTH * transposes)


cdef inline bint has_targets_in_panels(const ConvJob* job) noexcept nogil:
    """The sums then come out transposed, which costs something for each weight."""
    cdef double turning = <double>TRANSPOSE_DEPTH * job.sources * job.targets / job.gemm.lanes
    return (work_with_panels(job, job.targets, job.sources) + turning / job.positions
            < work_with_panels(job, job.sources, job.targets))


cdef void plan_pointwise_gradient(PointwiseGradient* pointwise, const ConvJob* job) noexcept nogil:
    cdef WeightGradient* gradient = &pointwise.gradient
    cdef idx length = job.sweeps[2].axis.size
    cdef bint transposed = has_targets_in_panels(job)
    pointwise.boxes = divide(job.batch, 1, length, GEMM_KC,
                             round_up(even_share(length, GEMM_KC), job.gemm.lanes))
    gradient.job, gradient.transposed, gradient.sum_block = job, transposed, pointwise_block
    gradient.sources = min(job.sources, round_up(
        even_share(job.sources, PLANES_IN_PLACE if transposed else PLANES_IN_PANELS), job.gemm.nr
    ))
    gradient.boxes, gradient.run = pointwise.boxes.number, RUN
    plan_gradient(gradient, PLANES_IN_PANELS if transposed else PLANES_IN_PLACE)
    pointwise.panels = buffers_for(job, pointwise.boxes.volume * round_up(
        gradient.targets if transposed else gradient.sources, job.gemm.nr
    ))
    pointwise.positions = buffers_for(job, pointwise.boxes.volume, sizeof(idx))


cdef inline const real* box_in(const PlaneRange* planes, const GridBox* box) noexcept nogil:
    return planes.first + box.frame * planes.layout.sample + box.x


cdef inline Upcoming first_sample(const PlaneRange* planes, GridBox box) noexcept nogil:
    return Upcoming(start=box_in(planes, &box), rows=planes.count, columns=box.columns,
                    row_step=planes.layout.channel)


cdef void transpose_planes(
    const ConvJob* job, real* panels, const PlaneRange* planes, const GridBox* box
) noexcept nogil:
    cdef idx frame, count, plane = 0, panel = job.gemm.nr
    while plane < planes.count:
        count = min(panel, planes.count - plane)
        if count % job.gemm.lanes:
            memset(panels, 0, box.frames * box.columns * panel * sizeof(real))
        for frame in range(box.frames):
            job.reorder.transpose(
                panels, panel,
                box_in(planes, box) + frame * planes.layout.sample + plane * planes.layout.channel,
                planes.layout.channel, count, box.columns, NULL,
            )
            panels += box.columns * panel
        plane += panel


cdef void pointwise_block(
    const void* context, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef const PointwiseGradient* pointwise = <const PointwiseGradient*>context
    cdef const ConvJob* job = pointwise.gradient.job
    cdef PlaneRange sources = PlaneRange(
        job.source + block.source * job.source_layout.channel, job.source_layout, block.sources
    )
    cdef PlaneRange targets = PlaneRange(
        job.target + target_offset(job, 0, block.target), job.target_layout, block.targets
    )
    cdef const PlaneRange* a = &sources if pointwise.gradient.transposed else &targets
    cdef const PlaneRange* b = &targets if pointwise.gradient.transposed else &sources
    cdef real* panels = buffer_of(job, pointwise.panels, worker)
    cdef idx* positions = <idx*>buffer_of(job, pointwise.positions, worker)
    cdef Gemm gemm = plain_gemm(job.gemm, a.count, ceil_div(b.count, job.gemm.lanes), 0)
    gemm.a_row, gemm.c, gemm.c_row = a.layout.channel, sums, pointwise.gradient.pitch
    cdef idx number, frame, x
    cdef GridBox box
    for number in range(first, stop):
        box = box_at(&pointwise.boxes, number)
        transpose_planes(job, panels, b, &box)
        gemm.a, gemm.a_steps, gemm.depth = box_in(a, &box), NULL, box.frames * box.columns
        if box.frames > 1:
            gemm.a_steps = positions
            for frame in range(box.frames):
                for x in range(box.columns):
                    positions[frame * box.columns + x] = frame * a.layout.sample + x
        read_panels(job.gemm, &gemm, panels)
        gemm.accumulate = number > first
        if number + 1 < pointwise.boxes.number:
            gemm.upcoming[0] = first_sample(b, box_at(&pointwise.boxes, number + 1))
            gemm.upcoming[1] = first_sample(a, box_at(&pointwise.boxes, number + 1))
        else:
            gemm.upcoming[0] = weights_ahead(&pointwise.gradient, block)
            gemm.upcoming[1].start = NULL
        job.gemm.multiply(&gemm)
        for frame in range(box.frames if block.bias else 0):
            job.summation.sum_rows(block.bias,
                                   box_in(&targets, &box) + frame * targets.layout.sample,
                                   targets.layout.channel, targets.count, box.columns)
