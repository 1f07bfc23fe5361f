"""SpatialGridSamplerBilinear: an image's values between its pixels, at the points of a grid."""

from libc.string cimport memset, strcmp

from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, expect_shape, fail, idx, real, reals, refuse_shape,
    shape_output, shape_output_as, skip_output, threads_for,
)
from .overflow cimport Retry, finish_retry, for_each_watched, overflowed, plan_retry, start_watch

include "sampler_gather.pxi"
include "sampler_packed.pxi"
include "sampler_scatter.pxi"


cdef extern from "sample/sampling.h" nogil:
    ctypedef enum Padding:
        ZEROS, BORDER, REFLECTION

    ctypedef struct Sampling:
        idx height, width, points
        bint align_corners
        Padding padding


# A call's sizes and the arrays that it reads.
cdef struct Problem:
    Sampling sampling
    idx batch, planes
    idx rows, columns  # of the grid
    const real* input
    const real* grid
    const real* grad_output




cdef int choice(
    State* state, const char* name, const char* value, const char* first, const char* second,
    const char* third,
) noexcept nogil:
    """Which of three words an option's value is, from 0."""
    cdef const char* words[3]
    cdef int i
    words = [first, second, third]
    for i in range(3):
        if not strcmp(value, words[i]):
            return i
    fail(state, THNN_VALUE_ERROR, '%s is "%.20s", expected "%s", "%s" or "%s"',
         name, value, first, second, third)
    return 0


cdef Problem problem_of(
    State* state, const Tensor* input, const Tensor* grid, const Tensor* gradOutput,
    bint align_corners, const char* padding_mode,
) noexcept nogil:
    cdef Problem p
    memset(&p, 0, sizeof(p))
    cdef int padding = choice(state, "padding_mode", padding_mode, "zeros", "border", "reflection")
    if input.ndim != 4 or not (input.size[1] and input.size[2] and input.size[3]):
        refuse_shape(state, input, "(N, C, H, W), empty only in N")
    elif grid.ndim != 4:
        refuse_shape(state, grid, "(N, oH, oW, 2)")
    else:
        p.batch, p.planes = input.size[0], input.size[1]
        p.rows, p.columns = grid.size[1], grid.size[2]
        p.sampling = Sampling(height=input.size[2], width=input.size[3], points=p.rows * p.columns,
                              align_corners=align_corners, padding=<Padding>padding)
        p.input, p.grid, p.grad_output = reals(input), reals(grid), reals(gradOutput)
        expect_shape(state, grid, dims(p.batch, p.rows, p.columns, 2))
        expect_shape(state, gradOutput, dims(p.batch, p.planes, p.rows, p.columns))
    return p


cdef inline double gather_cycles(const Problem* p) noexcept nogil:
    return 2.0 * p.batch * p.sampling.points * (p.planes + 2)


cdef void gather(State* state, const Problem* p, Tensor* result) noexcept nogil:
    """Writes the grid's gradient if the problem has a grad_output, or else the output."""
    cdef int threads = threads_for(state, gather_cycles(p))
    if not p.grad_output and packing_pays(p):
        blend_packed(state, p, reals(result), threads)
        return
    cdef Gather job = gather_of(state, p, reals(result))
    for_each_watched(gather_piece, &job, p.batch * job.pieces, threads)


cdef void gather_again(State* state, Problem p, const Tensor* input, Tensor* result) noexcept nogil:
    """Repairs the elements of the result in which a sum or difference of pixels overflowed."""
    cdef Retry retry
    if plan_retry(state, &retry, input, result):
        p.input = reals(&retry.source)
        gather(state, &p, &retry.result)
        finish_retry(state, &retry, result)


cdef void SpatialGridSamplerBilinear_updateOutput(
    State* state, const Tensor* input, const Tensor* grid, Tensor* output, bint align_corners,
    const char* padding_mode,
) noexcept nogil:
    cdef Problem p = problem_of(state, input, grid, NULL, align_corners, padding_mode)
    shape_output(state, output, dims(p.batch, p.planes, p.rows, p.columns))
    if state.status or not output.count:
        return
    cdef bint watch = start_watch()
    gather(state, &p, output)
    if overflowed(watch):
        gather_again(state, p, input, output)


cdef struct Backward:
    Gather gather
    Scatter scatter


cdef void backward_piece(const void* context, idx piece, int worker) noexcept nogil:
    """The two gradients take turns by sample, so that the second finds its data in the cache."""
    cdef const Backward* job = <const Backward*>context
    cdef idx scatters = job.scatter.pieces, gathers = job.gather.pieces
    cdef idx n = piece // (scatters + gathers), part = piece % (scatters + gathers)
    if part < scatters:
        scatter_piece(&job.scatter, n * scatters + part, worker)
    else:
        gather_piece(&job.gather, n * gathers + part - scatters, worker)


cdef enum Gradients:
    BOTH
    OF_INPUT
    OF_GRID


cdef void SpatialGridSamplerBilinear_updateGradInput(
    State* state, const Tensor* input, Tensor* gradInput, const Tensor* grid, Tensor* gradGrid,
    const Tensor* gradOutput, bint align_corners, const char* padding_mode, const char* gradients,
) noexcept nogil:
    cdef Problem p = problem_of(state, input, grid, gradOutput, align_corners, padding_mode)
    cdef int wanted = choice(state, "gradients", gradients, "both", "input", "grid")
    if wanted == OF_GRID:
        skip_output(state, gradInput, 'gradients="grid"')
    else:
        shape_output_as(state, gradInput, input)
    if wanted == OF_INPUT:
        skip_output(state, gradGrid, 'gradients="input"')
    else:
        shape_output_as(state, gradGrid, grid)
    if state.status or not input.count:
        return
    if not grid.count:
        if wanted != OF_GRID:
            memset(gradInput.data, 0, input.count * sizeof(real))
        return
    cdef double gathering = 0 if wanted == OF_INPUT else gather_cycles(&p)
    cdef double scattering = 0 if wanted == OF_GRID else gather_cycles(&p) + input.count / 2.0
    cdef int threads = threads_for(state, gathering + scattering)
    cdef Backward job
    job.gather.pieces = job.scatter.pieces = 0
    if wanted != OF_INPUT:
        job.gather = gather_of(state, &p, reals(gradGrid))
    if wanted != OF_GRID:
        job.scatter = scatter_of(state, &p, reals(gradInput), threads)
    if state.status:
        return
    cdef bint watch = start_watch()
    for_each_watched(backward_piece, &job, p.batch * (job.gather.pieces + job.scatter.pieces),
                     threads)
    if overflowed(watch) and wanted != OF_INPUT:
        gather_again(state, p, input, gradGrid)
