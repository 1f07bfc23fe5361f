"""SpatialGridSamplerBilinear: an image's values between its pixels, at the points of a grid."""

from libc.string cimport memset, strcmp

from .common cimport (
    THNN_VALUE_ERROR, Planes, Shape, State, Tensor, dims, expect_shape, fail, planar_layout,
    planes_of, real, reals, refuse_shape, shape_output, shape_output_as, skip_output,
    take_workspace,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .sampler cimport (
    GRID_GRADIENT, INPUT_GRADIENT, SAMPLED_OUTPUT, Sampler, SamplerArrays, SamplerPadding,
    SamplerPass, SamplerPlan, create_sampler, reshape_sampler, run_sampler,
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


cdef Sampler* checked_sampler(
    State* state, const Tensor* input, const Tensor* grid, const Tensor* gradOutput,
    bint align_corners, const char* padding_mode,
) noexcept nogil:
    """Checks what both passes share, and returns NULL if that fails. gradOutput may be NULL."""
    cdef int padding = option_number(state, "padding_mode", padding_mode, "zeros", "border",
                                     "reflection")
    if input.ndim != 4 or not (input.size[1] and input.size[2] and input.size[3]):
        refuse_shape(state, input, "(N, C, H, W), empty only in N")
    elif grid.ndim != 4:
        refuse_shape(state, grid, "(N, oH, oW, 2)")
    else:
        expect_shape(state, grid, dims(input.size[0], grid.size[1], grid.size[2], 2))
        expect_shape(state, gradOutput, sampled_shape(input, grid))
    return create_sampler(state, align_corners, <SamplerPadding>padding)


cdef inline Shape sampled_shape(const Tensor* input, const Tensor* grid) noexcept nogil:
    return dims(input.size[0], input.size[1], grid.size[1], grid.size[2])


cdef bint sample_once(
    State* state, const Sampler* sampler, SamplerPass kind, const Tensor* input, const Tensor* grid,
    const Tensor* output, const Tensor* gradInput, const Tensor* gradGrid,
) noexcept nogil:
    """Runs a pass, and returns whether a sum or difference of pixels may have overflowed."""
    cdef Planes x = planes_of(state, input, 2)
    cdef SamplerArrays arrays = SamplerArrays(
        input=reals(input), grid=reals(grid), output=reals(output), grad_input=reals(gradInput),
        grad_grid=reals(gradGrid))
    cdef SamplerPlan* plan = reshape_sampler(
        state, sampler, &x, [1, grid.size[1], grid.size[2]], planar_layout(x.planes, x.volume),
        planar_layout(x.planes, grid.size[1] * grid.size[2]), kind, arrays.grid)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    cdef bint watch = start_watch()
    if workspace:
        run_sampler(plan, &arrays, workspace, &state.report)
    return overflowed(watch)


cdef void SpatialGridSamplerBilinear_updateOutput(
    State* state, const Tensor* input, const Tensor* grid, Tensor* output, bint align_corners,
    const char* padding_mode,
) noexcept nogil:
    cdef Sampler* sampler = checked_sampler(state, input, grid, NULL, align_corners, padding_mode)
    cdef Retry retry
    if sampler:
        shape_output(state, output, sampled_shape(input, grid))
    if (not state.status and output.count
            and sample_once(state, sampler, SAMPLED_OUTPUT, input, grid, output, NULL, NULL)
            and plan_retry(state, &retry, input, output)):
        sample_once(state, sampler, SAMPLED_OUTPUT, &retry.source, grid, &retry.result, NULL, NULL)
        finish_retry(state, &retry, output)
        state.report.fell_back = True


cdef void SpatialGridSamplerBilinear_updateGradInput(
    State* state, const Tensor* input, Tensor* gradInput, const Tensor* grid, Tensor* gradGrid,
    const Tensor* gradOutput, bint align_corners, const char* padding_mode, const char* gradients,
) noexcept nogil:
    cdef Sampler* sampler = checked_sampler(state, input, grid, gradOutput, align_corners,
                                            padding_mode)
    cdef SamplerPass kind = <SamplerPass>option_number(state, "gradients", gradients, "both",
                                                       "input", "grid")
    cdef Retry retry
    if kind == GRID_GRADIENT:
        skip_output(state, gradInput, 'gradients="grid"')
    else:
        shape_output_as(state, gradInput, input)
    if kind == INPUT_GRADIENT:
        skip_output(state, gradGrid, 'gradients="input"')
    else:
        shape_output_as(state, gradGrid, grid)
    if state.status or not input.count:
        return
    if not grid.count:
        if kind != GRID_GRADIENT:
            memset(gradInput.data, 0, input.count * sizeof(real))
    elif (sample_once(state, sampler, kind, input, grid, gradOutput, gradInput, gradGrid)
          and kind != INPUT_GRADIENT and plan_retry(state, &retry, input, gradGrid)):
        sample_once(state, sampler, GRID_GRADIENT, &retry.source, grid, gradOutput, NULL,
                    &retry.result)
        finish_retry(state, &retry, gradGrid)
        state.report.fell_back = True
