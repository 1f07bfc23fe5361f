"""SpatialGridSamplerBilinear: an image's values between its pixels, at the points of a grid.

Its arguments are under [SpatialGridSamplerBilinear] in pyx/signatures.toml.
"""

from libc.string cimport memset

from .calls cimport SampleCall
from .common cimport (
    Planes, Shape, State, Tensor, dims, expect_shape, idx, planar_layout, planes_of, real, reals,
    refuse_shape, shape_output, shape_output_as, skip_output, take_workspace,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .sampler cimport (
    GRID_GRADIENT, INPUT_GRADIENT, SAMPLED_OUTPUT, Sampler, SamplerArrays, SamplerPadding,
    SamplerPass, SamplerPlan, create_sampler, reshape_sampler, run_sampler,
)

include "options.pxi"


cdef void sample_once(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, SamplerPass kind,
    const SamplerArrays* arrays,
) noexcept nogil:
    cdef SamplerPlan* plan = reshape_sampler(
        state, sampler, x, out, planar_layout(x.planes, x.volume),
        planar_layout(x.planes, out[1] * out[2]), kind, arrays.grid)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_sampler(plan, arrays, workspace, &state.report)


cdef void sample(
    State* state, const SampleCall* call, SamplerPadding padding, const Planes* x, SamplerPass kind
) noexcept nogil:
    """Runs a pass, and repairs the output or the grid's gradient if a sum of pixels overflowed."""
    cdef const Sampler* sampler = create_sampler(state, call.align_corners, padding)
    cdef const idx* out = [1, call.grid.size[1], call.grid.size[2]]
    cdef SamplerArrays arrays = SamplerArrays(
        reals(call.input), reals(call.grid), reals(call.output or call.gradOutput),
        reals(call.gradInput), reals(call.gradGrid))
    cdef Tensor* sums = call.output or call.gradGrid
    cdef Retry retry
    cdef bint watch = start_watch()
    sample_once(state, sampler, x, out, kind, &arrays)
    cdef const char* algorithm = state.report.algorithm
    if overflowed(watch) and kind != INPUT_GRADIENT and plan_retry(state, &retry, call.input, sums):
        arrays.input, arrays.grad_grid = reals(&retry.source), reals(&retry.result)
        if call.output:
            arrays.output = reals(&retry.result)
        sample_once(state, sampler, x, out, kind if call.output else GRID_GRADIENT, &arrays)
        finish_retry(state, &retry, sums)
        state.report.algorithm, state.report.fell_back = algorithm, True


cdef void SpatialGridSamplerBilinear(State* state, const SampleCall* call) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef const Tensor* grid = call.grid
    cdef SamplerPadding padding = <SamplerPadding>option_number(
        state, "padding_mode", call.padding_mode, "zeros", "border", "reflection")
    if input.ndim != 4 or not (input.size[1] and input.size[2] and input.size[3]):
        refuse_shape(state, input, "(N, C, H, W), empty only in N")
    cdef Planes x = planes_of(state, input, 2)
    if grid.ndim != 4:
        refuse_shape(state, grid, "(N, oH, oW, 2)")
        return
    expect_shape(state, grid, dims(x.batch, grid.size[1], grid.size[2], 2))
    cdef Shape output = dims(x.batch, x.planes, grid.size[1], grid.size[2])
    cdef SamplerPass kind = SAMPLED_OUTPUT
    if call.output:
        shape_output(state, call.output, output)
    else:
        expect_shape(state, call.gradOutput, output)
        kind = <SamplerPass>option_number(state, "gradients", call.gradients, "both", "input",
                                          "grid")
        if kind == GRID_GRADIENT:
            skip_output(state, call.gradInput, 'gradients="grid"')
        else:
            shape_output_as(state, call.gradInput, input)
        if kind == INPUT_GRADIENT:
            skip_output(state, call.gradGrid, 'gradients="input"')
        else:
            shape_output_as(state, call.gradGrid, grid)
    if not state.status and grid.count:
        sample(state, call, padding, &x, kind)
    elif not state.status and input.count and call.gradInput and kind != GRID_GRADIENT:
        memset(call.gradInput.data, 0, input.count * sizeof(real))
