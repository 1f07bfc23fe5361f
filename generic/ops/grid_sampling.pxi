"""What the grid samplers of images and of volumes share."""

from libc.float cimport FLT_MAX
from libc.math cimport fabs, isfinite, ldexp
from libc.string cimport memset

from thnn_cy._core.operand cimport lies_channels_last

from .calls cimport SampleCall
from .common cimport (
    THNN_VALUE_ERROR, Layout, Planes, Shape, State, Tensor, channels_last_layout, dims,
    expect_shape, fail, idx, planar_layout, planes_of, real, reals, refuse_shape, shape_like,
    shape_output, shape_output_as, skip_output, take_workspace,
)
from .overflow cimport HEADROOM_BITS, Retry, finish_retry, overflowed, plan_retry, start_watch
from .sampler cimport (
    GRID_GRADIENT, INPUT_GRADIENT, OUTSIDE_ZEROS, SAMPLED_OUTPUT, Sampler, SamplerArrays,
    SamplerMode, SamplerPadding, SamplerPass, SamplerPlan, reshape_sampler, run_sampler,
)

include "options.pxi"


cdef Sampler read_sampler(State* state, const SampleCall* call, int axes) noexcept nogil:
    cdef const char* cubic = NULL
    if axes == 2:
        cubic = "bicubic"
    cdef Sampler sampler = Sampler(
        mode=<SamplerMode>option_number(state, "mode", call.mode, "bilinear", "nearest", cubic),
        padding=<SamplerPadding>option_number(
            state, "padding_mode", call.padding_mode, "zeros", "border", "reflection"),
        align_corners=call.align_corners,
        in_pixels=option_number(state, "coordinates", call.coordinates, "normalized", "pixels"),
        fill=call.fill)
    if sampler.padding != OUTSIDE_ZEROS and call.fill != 0:
        fail(state, THNN_VALUE_ERROR, 'fill is %g, expected 0 with padding_mode="%s"', call.fill,
             call.padding_mode)
    if sizeof(real) == 4 and isfinite(call.fill) and fabs(call.fill) > FLT_MAX:
        fail(state, THNN_VALUE_ERROR, "fill is %g, expected a number that float32 holds", call.fill)
    return sampler


cdef Layout layout_of(const Tensor* images, idx planes, idx volume) noexcept nogil:
    if images and lies_channels_last(images):
        return channels_last_layout(planes, volume)
    return planar_layout(planes, volume)


cdef void sample_once(
    State* state, const SampleCall* call, const Sampler* sampler, const Planes* x, const idx* out,
    SamplerPass kind, const SamplerArrays* arrays,
) noexcept nogil:
    cdef SamplerPlan* plan = reshape_sampler(
        state, sampler, x, out, layout_of(call.input, x.planes, x.volume),
        layout_of(call.output or call.gradOutput, x.planes, out[0] * out[1] * out[2]),
        layout_of(call.gradInput, x.planes, x.volume), kind, arrays.grid)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_sampler(plan, arrays, workspace, &state.report)


cdef void sample(
    State* state, const SampleCall* call, Sampler sampler, const Planes* x, const idx* out,
    SamplerPass kind,
) noexcept nogil:
    """Runs a pass, and repairs the output or the grid's gradient if a sum of pixels overflowed."""
    cdef SamplerArrays arrays = SamplerArrays(
        reals(call.input), reals(call.grid), reals(call.output or call.gradOutput),
        reals(call.gradInput), reals(call.gradGrid))
    cdef Tensor* sums = call.output or call.gradGrid
    cdef Retry retry
    cdef bint watch = start_watch()
    sample_once(state, call, &sampler, x, out, kind, &arrays)
    cdef const char* algorithm = state.report.algorithm
    if overflowed(watch) and kind != INPUT_GRADIENT and plan_retry(state, &retry, call.input, sums):
        arrays.input, arrays.grad_grid = reals(&retry.source), reals(&retry.result)
        if call.output:
            arrays.output = reals(&retry.result)
        sampler.fill = ldexp(sampler.fill, -HEADROOM_BITS)
        sample_once(state, call, &sampler, x, out, kind if call.output else GRID_GRADIENT, &arrays)
        finish_retry(state, &retry, sums)
        state.report.algorithm, state.report.fell_back = algorithm, True


cdef SamplerPass shape_results(State* state, const SampleCall* call, Shape output) noexcept nogil:
    if call.output:
        shape_output(state, call.output, output)
        return SAMPLED_OUTPUT
    expect_shape(state, call.gradOutput, output)
    cdef SamplerPass kind = <SamplerPass>option_number(
        state, "gradients", call.gradients, "both", "input", "grid")
    if kind == GRID_GRADIENT:
        skip_output(state, call.gradInput, 'gradients="grid"')
    else:
        shape_output_as(state, call.gradInput, call.input)
    if kind == INPUT_GRADIENT:
        skip_output(state, call.gradGrid, 'gradients="input"')
    else:
        shape_output_as(state, call.gradGrid, call.grid)
    return kind


cdef void grid_sampling(State* state, const SampleCall* call, int axes) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef const Tensor* grid = call.grid
    cdef Sampler sampler = read_sampler(state, call, axes)
    if input.ndim != axes + 2 or not (
            input.size[1] and input.size[2] and input.size[3] and input.size[axes + 1]):
        refuse_shape(state, input, b"(N, C, H, W), empty only in N" if axes == 2
                     else b"(N, C, T, H, W), empty only in N")
    cdef Planes x = planes_of(state, input, axes)
    if grid.ndim != axes + 2:
        refuse_shape(state, grid, b"(N, oH, oW, 2)" if axes == 2 else b"(N, oT, oH, oW, 3)")
        return
    cdef const idx* out = [grid.size[1] if axes == 3 else 1, grid.size[axes - 1], grid.size[axes]]
    expect_shape(state, grid, dims(x.batch, out[1], out[2], 2) if axes == 2
                 else dims(x.batch, out[0], out[1], out[2], 3))
    cdef SamplerPass kind = shape_results(state, call, shape_like(&x, x.planes, out))
    if not state.status and grid.count:
        sample(state, call, sampler, &x, out, kind)
    elif not state.status and input.count and call.gradInput and kind != GRID_GRADIENT:
        memset(call.gradInput.data, 0, input.count * sizeof(real))
