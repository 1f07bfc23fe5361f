"""The weight's gradient by the three algorithms of lowering.pxi.

direct and im2col take dot products of gradOutput's rows with the packed source. The implicit GEMM
is that of the forward pass, with the tables of positions and of taps exchanged.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, idx, real, round_up, times
from .gemm cimport Dots, Gemm, even_share, plain_gemm, read_panels
from .reorder cimport View
from .summation cimport CARRY_PERIOD

include "channels.pxi"
include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "pointwise.pxi"
include "source_packing.pxi"


cdef struct LoweringGradient:
    WeightGradient gradient
    SourcePacking packing
    bint in_place  # whether the dot products read the source itself, as a 1x1 kernel allows
    Buffers transposed  # the implicit GEMM's box of gradOutput, by panel, position and plane


cdef void plan_lowering_gradient(
    State* state, LoweringGradient* lowering, const ConvJob* job, Algorithm algorithm
) noexcept nogil:
    cdef WeightGradient* gradient = &lowering.gradient
    cdef bint implicit = algorithm == IMPLICIT_GEMM
    cut_for_lowering(state, &lowering.packing, job, algorithm)
    if state.status:
        return
    cdef idx phases = elements_per_position(&lowering.packing.geometry)
    cdef idx volume = 256 if implicit else 128 * job.gemm.lanes
    gradient.job, gradient.transposed = job, implicit
    gradient.sum_block = multiply_block if implicit else dot_block
    gradient.sources = even_share(
        job.sources, min(PACKED_BYTES // (phases * volume * <idx>sizeof(real)), 576 // job.taps)
    )
    if not implicit:  # Every row of a box lengthens the sums, however narrow it is.
        volume = min(volume, times(CARRY_PERIOD, lowering.packing.geometry.grid[2]))
    volume = max(1, min(volume, 32 * PACKED_BYTES // (phases * <idx>sizeof(real))))
    plan_source_packing(state, &lowering.packing, job, algorithm, gradient.sources, volume)
    gradient.boxes, gradient.run = lowering.packing.boxes.number, RUN
    if not implicit:  # dot_block adds to the sums once for each frame.
        gradient.run = max(1, min(gradient.run, CARRY_PERIOD // lowering.packing.boxes.size[0]))
    plan_gradient(gradient)
    lowering.in_place = not implicit and suits_pointwise(job) and not state.status
    cdef idx plane
    for plane in range(gradient.sources if lowering.in_place else 0):
        lowering.packing.steps[plane] = plane * job.source_layout.channel
    if implicit:
        lowering.transposed = buffers_for(
            job, lowering.packing.boxes.volume * round_up(gradient.targets, job.gemm.nr)
        )


cdef void dot_block(
    const void* context, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef const LoweringGradient* lowering = <const LoweringGradient*>context
    cdef const ConvJob* job = lowering.gradient.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef const PhaseGeometry* geometry = &packing.geometry
    cdef real* packed = buffer_of(job, packing.packed, worker)
    cdef idx number, frame
    cdef GridBox box
    cdef View view
    cdef Dots dots
    dots.rows, dots.a_row = block.targets, geometry.target.layout.channel
    dots.columns, dots.b_rows = block.sources * job.taps, packing.steps
    dots.c, dots.c_row = sums, lowering.gradient.pitch
    memset(sums, 0, lowering.gradient.size * sizeof(real))
    for number in range(first, stop):
        box = box_at(&packing.boxes, number)
        if not lowering.in_place:
            pack_box(job, geometry, packed, packing.layout, box, block.source, block.sources)
        for frame in range(box.frames):
            view = target_view(geometry, block.target, frame, &box)
            dots.a, dots.a_line = job.target + view.first, view.row_step
            dots.b, dots.b_line = packed + frame * packing.layout.frame_step, packing.layout.pitch
            if lowering.in_place:
                dots.b = job.source + view_phase(geometry, &geometry.source, block.source, 0, frame,
                                                 &box).first
            dots.lines, dots.length = box.rows, box.columns
            if dots.a_line == dots.b_line == box.columns:
                dots.lines, dots.length = 1, box.rows * box.columns
            job.gemm.dots(&dots)
        sum_bias(job, geometry, block, box)


cdef void transpose_gradient(
    const ConvJob* job, const PhaseGeometry* geometry, real* panels, const WeightBlock* block,
    const GridBox* box,
) noexcept nogil:
    cdef idx panel = job.gemm.nr, volume = geometry.target.layout.channel
    cdef idx frame, y, planes, plane = 0
    cdef View view
    while plane < block.targets:
        planes = min(panel, block.targets - plane)
        if planes % job.gemm.lanes:
            memset(panels, 0, box.frames * box.rows * box.columns * panel * sizeof(real))
        for frame in range(box.frames):
            view = as_runs(target_view(geometry, block.target + plane, frame, box))
            for y in range(view.rows):
                job.reorder.transpose(panels, panel, job.target + view.first + y * view.row_step,
                                      volume, planes, view.columns, NULL)
                panels += view.columns * panel
        plane += panel


cdef void multiply_block(
    const void* context, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef const LoweringGradient* lowering = <const LoweringGradient*>context
    cdef const ConvJob* job = lowering.gradient.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef const PhaseGeometry* geometry = &packing.geometry
    cdef real* packed = buffer_of(job, packing.packed, worker)
    cdef real* panels = buffer_of(job, lowering.transposed, worker)
    cdef idx number
    cdef GridBox box
    cdef Gemm gemm = plain_gemm(job.gemm, block.sources * job.taps,
                                ceil_div(block.targets, job.gemm.lanes), 0)
    gemm.a, gemm.a_rows = packed, packing.steps
    gemm.c, gemm.c_row = sums, lowering.gradient.pitch
    for number in range(first, stop):
        box = box_at(&packing.boxes, number)
        pack_box(job, geometry, packed, packing.layout, box, block.source, block.sources)
        transpose_gradient(job, geometry, panels, block, &box)
        sum_bias(job, geometry, block, box)
        gemm.depth = box.frames * box.rows * box.columns
        gemm.a_steps = list_positions(job, packing, &box, worker)
        read_panels(job.gemm, &gemm, panels)
        gemm.accumulate = number > first
        if number + 1 == packing.boxes.number:
            gemm.upcoming[0] = weights_ahead(&lowering.gradient, block)
        job.gemm.multiply(&gemm)
