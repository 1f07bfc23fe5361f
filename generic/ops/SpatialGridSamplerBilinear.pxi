"""SpatialGridSamplerBilinear: an image's values between its pixels, at the points of a grid."""

from libc.string cimport memset, strcmp

from .common cimport (
    THNN_VALUE_ERROR, Planes, State, Tensor, dims, expect_shape, fail, idx, planar_layout,
    planes_of, real, reals, refuse_shape, shape_output, shape_output_as, skip_output,
    take_workspace,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .sampler cimport (
    GRID_GRADIENT, INPUT_GRADIENT, SAMPLED_OUTPUT, SamplerArrays, SamplerPadding, SamplerPass,
    SamplerPlan, create_sampler, reshape_sampler, run_sampler,
)


cdef int option_number(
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


cdef struct SamplerCall:
    bint align_corners
    SamplerPadding padding
    Planes x
    idx out[3]
    SamplerArrays arrays


cdef void check_sampler(
    State* state, SamplerCall* call, const Tensor* input, const Tensor* grid, const Tensor* output,
    bint align_corners, const char* padding_mode,
) noexcept nogil:
    """Checks the input and the grid, and fills in all of the call but its gradients."""
    call.align_corners, call.padding = align_corners, <SamplerPadding>option_number(
        state, "padding_mode", padding_mode, "zeros", "border", "reflection")
    call.arrays = SamplerArrays(reals(input), reals(grid), reals(output), NULL, NULL)
    call.out = [1, 1, 1]
    if input.ndim != 4 or not (input.size[1] and input.size[2] and input.size[3]):
        refuse_shape(state, input, "(N, C, H, W), empty only in N")
    call.x = planes_of(state, input, 2)
    if grid.ndim != 4:
        refuse_shape(state, grid, "(N, oH, oW, 2)")
    else:
        call.out = [1, grid.size[1], grid.size[2]]
        expect_shape(state, grid, dims(call.x.batch, call.out[1], call.out[2], 2))


cdef void sample_once(State* state, const SamplerCall* call, SamplerPass kind) noexcept nogil:
    cdef SamplerPlan* plan = reshape_sampler(
        state, create_sampler(state, call.align_corners, call.padding), &call.x, call.out,
        planar_layout(call.x.planes, call.x.volume),
        planar_layout(call.x.planes, call.out[1] * call.out[2]), kind, call.arrays.grid)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_sampler(plan, &call.arrays, workspace, &state.report)


cdef void sample(
    State* state, SamplerCall* call, SamplerPass kind, const Tensor* input, Tensor* gathered
) noexcept nogil:
    """Runs a pass, and repairs the output or the grid's gradient if a sum of pixels overflowed."""
    cdef Retry retry
    cdef bint watch = start_watch()
    sample_once(state, call, kind)
    cdef const char* algorithm = state.report.algorithm
    if overflowed(watch) and kind != INPUT_GRADIENT and plan_retry(state, &retry, input, gathered):
        call.arrays.input, call.arrays.grad_grid = reals(&retry.source), reals(&retry.result)
        if kind == SAMPLED_OUTPUT:
            call.arrays.output = reals(&retry.result)
        sample_once(state, call, kind if kind == SAMPLED_OUTPUT else GRID_GRADIENT)
        finish_retry(state, &retry, gathered)
        state.report.algorithm, state.report.fell_back = algorithm, True


cdef void SpatialGridSamplerBilinear_updateOutput(
    State* state, const Tensor* input, const Tensor* grid, Tensor* output, bint align_corners,
    const char* padding_mode,
) noexcept nogil:
    cdef SamplerCall call
    check_sampler(state, &call, input, grid, output, align_corners, padding_mode)
    shape_output(state, output, dims(call.x.batch, call.x.planes, call.out[1], call.out[2]))
    if not state.status and output.count:
        sample(state, &call, SAMPLED_OUTPUT, input, output)


cdef void SpatialGridSamplerBilinear_updateGradInput(
    State* state, const Tensor* input, Tensor* gradInput, const Tensor* grid, Tensor* gradGrid,
    const Tensor* gradOutput, bint align_corners, const char* padding_mode, const char* gradients,
) noexcept nogil:
    cdef SamplerCall call
    check_sampler(state, &call, input, grid, gradOutput, align_corners, padding_mode)
    expect_shape(state, gradOutput, dims(call.x.batch, call.x.planes, call.out[1], call.out[2]))
    cdef SamplerPass kind = <SamplerPass>option_number(state, "gradients", gradients, "both",
                                                       "input", "grid")
    if kind == GRID_GRADIENT:
        skip_output(state, gradInput, 'gradients="grid"')
    else:
        shape_output_as(state, gradInput, input)
    if kind == INPUT_GRADIENT:
        skip_output(state, gradGrid, 'gradients="input"')
    else:
        shape_output_as(state, gradGrid, grid)
    call.arrays.grad_input, call.arrays.grad_grid = reals(gradInput), reals(gradGrid)
    if not state.status and grid.count:
        sample(state, &call, kind, input, gradGrid)
    elif not state.status and input.count and kind != GRID_GRADIENT:
        memset(gradInput.data, 0, input.count * sizeof(real))
