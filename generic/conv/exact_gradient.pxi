"""The weight's gradient by the three exact algorithms.

direct and mm take dot products of gradOutput's rows with the staged source. virtual_mm is its own
forward product with the tables of positions and of taps exchanged.
"""

from libc.string cimport memset

from .common cimport THNN_CONVOLUTION_VIRTUAL_MM, State, ceil_div, idx, real, round_up, times
from .gemm cimport Dots, Gemm
from .reorder cimport View
from .summation cimport LONGEST_CHAIN

include "channels.pxi"
include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "staging.pxi"


cdef struct ExactGradient:
    Gradient gradient
    Staging staging
    Buffers transposed  # virtual_mm: a box of gradOutput, by panel, position and plane


cdef void plan_exact_gradient(
    State* state, ExactGradient* exact, const Job* job, int algorithm
) noexcept nogil:
    cdef Gradient* gradient = &exact.gradient
    cdef bint virtual = algorithm == THNN_CONVOLUTION_VIRTUAL_MM
    cut_exactly(state, &exact.staging, job, algorithm)
    if state.status:
        return
    cdef idx parts = exact.staging.geometry.source.parts
    cdef idx volume = 256 if virtual else 128 * job.gemm.lanes
    gradient.job, gradient.algorithm, gradient.transposed = job, exact, virtual
    gradient.sum_block = multiply_block if virtual else dot_block
    gradient.sources = even_share(
        job.sources, min(STAGED_BYTES // (parts * volume * <idx>sizeof(real)), 576 // job.taps)
    )
    if not virtual:  # Every row of a box lengthens the sums, however narrow it is.
        volume = min(volume, times(LONGEST_CHAIN, exact.staging.geometry.grid[2]))
    volume = max(1, min(volume, 32 * STAGED_BYTES // (parts * <idx>sizeof(real))))
    plan_staging(state, &exact.staging, job, algorithm, gradient.sources, volume)
    gradient.boxes, gradient.run = exact.staging.boxes.number, RUN
    if not virtual:  # dot_block adds to the sums once for each frame.
        gradient.run = max(1, min(gradient.run, LONGEST_CHAIN // exact.staging.boxes.size[0]))
    plan_gradient(state, gradient, 1024)
    if virtual:
        exact.transposed = buffers_for(
            state, job, exact.staging.boxes.volume * round_up(gradient.targets, job.gemm.panel)
        )


cdef void dot_block(
    const void* context, real* sums, const Block* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef const ExactGradient* exact = <const ExactGradient*>context
    cdef const Job* job = exact.gradient.job
    cdef const Staging* staging = &exact.staging
    cdef const Geometry* geometry = &staging.geometry
    cdef real* staged = own(staging.staged, worker)
    cdef idx number, frame
    cdef Box box
    cdef View view
    cdef Dots dots
    dots.rows, dots.a_row = block.targets, geometry.target.volume
    dots.columns, dots.b_rows = block.sources * job.taps, staging.steps
    dots.c, dots.c_row = sums, exact.gradient.pitch
    memset(sums, 0, exact.gradient.size * sizeof(real))
    for number in range(first, stop):
        box = box_at(&staging.boxes, number)
        stage(job, geometry, staged, staging.layout, box, block.source, block.sources)
        for frame in range(box.frames):
            view = view_part(geometry, &geometry.target, block.target, 0, box.frame + frame, &box)
            dots.a, dots.a_line = job.target + view.first, view.row_step
            dots.b, dots.b_line = staged + frame * staging.layout.frame_step, staging.layout.pitch
            dots.lines, dots.length = box.rows, box.columns
            if dots.a_line == dots.b_line == box.columns:
                dots.lines, dots.length = 1, box.rows * box.columns
            job.gemm.dots(&dots)
        sum_bias(job, geometry, block, box)


cdef void transpose_gradient(
    const Job* job, const Geometry* geometry, real* panels, const Block* block, const Box* box
) noexcept nogil:
    cdef idx panel = job.gemm.panel, volume = geometry.target.volume
    cdef idx frame, y, planes, rows, length, plane = 0
    cdef View view
    while plane < block.targets:
        planes = min(panel, block.targets - plane)
        if planes % job.gemm.lanes:
            memset(panels, 0, box.frames * box.rows * box.columns * panel * sizeof(real))
        for frame in range(box.frames):
            view = view_part(geometry, &geometry.target, block.target + plane, 0, box.frame + frame,
                             box)
            rows, length = box.rows, box.columns
            if is_one_run(&view):
                rows, length = 1, rows * length
            for y in range(rows):
                job.reorder.transpose(panels, panel, job.target + view.first + y * view.row_step,
                                   volume, planes, length, NULL)
                panels += length * panel
        plane += panel


cdef void multiply_block(
    const void* context, real* sums, const Block* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef const ExactGradient* exact = <const ExactGradient*>context
    cdef const Job* job = exact.gradient.job
    cdef const Staging* staging = &exact.staging
    cdef const Geometry* geometry = &staging.geometry
    cdef real* staged = own(staging.staged, worker)
    cdef real* panels = own(exact.transposed, worker)
    cdef idx number
    cdef Box box
    cdef Gemm product
    product.rows = block.sources * job.taps
    product.vectors = ceil_div(block.targets, job.gemm.lanes)
    product.a, product.a_rows = staged, staging.steps
    product.b, product.b_steps, product.partial = panels, NULL, NULL
    product.c, product.c_row, product.row_bias = sums, exact.gradient.pitch, NULL
    for number in range(first, stop):
        box = box_at(&staging.boxes, number)
        stage(job, geometry, staged, staging.layout, box, block.source, block.sources)
        transpose_gradient(job, geometry, panels, block, &box)
        sum_bias(job, geometry, block, box)
        product.depth = box.frames * box.rows * box.columns
        product.a_steps = list_positions(staging, &box, worker)
        product.accumulate = number > first
        job.gemm.multiply(&product)
