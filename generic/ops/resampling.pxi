"""The checks that the paddings and upsamplings share, and their call of the resampling engine."""

from libc.stdint cimport INT32_MAX

from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Planes, State, Tensor, expect_shape, fail, idx, planar_layout,
    planes_of, reals, refuse_shape, shape_like, shape_output, take_workspace, times, told, within,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .resample cimport (
    LINEAR_CORNERS, LINEAR_EDGES, NEAREST, REFLECT, ResamplePlan, ResampleRule, create_resampler,
    reshape_resampler, run_resampler,
)


# A call's operator and sizes. The output has the (T, H, W) of `out`.
cdef struct ResampleCall:
    ResampleRule rule
    Planes x
    idx out[3]
    idx pad[3]  # before each axis


cdef void resample(
    State* state, const ResampleCall* call, const Tensor* source, Tensor* result, bint backward
) noexcept nogil:
    if state.status or not result.count:
        return
    cdef const Planes* x = &call.x
    cdef ResamplePlan* plan = reshape_resampler(
        state, create_resampler(state, call.rule, call.pad), x, call.out,
        planar_layout(x.planes, x.size[0] * x.size[1] * x.size[2]),
        planar_layout(x.planes, call.out[0] * call.out[1] * call.out[2]), backward)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if not workspace:
        return
    cdef Retry retry
    cdef bint watch = start_watch()
    run_resampler(plan, reals(source), reals(result), workspace, &state.report)
    if overflowed(watch) and plan_retry(state, &retry, source, result):
        run_resampler(plan, reals(&retry.source), reals(&retry.result), workspace, &state.report)
        finish_retry(state, &retry, result)
        state.report.fell_back = True


cdef ResampleCall same_size(ResampleRule rule, Planes x) noexcept nogil:
    return ResampleCall(rule=rule, x=x, out=[x.size[0], x.size[1], x.size[2]], pad=[0, 0, 0])


cdef void resample_forward(
    State* state, ResampleCall call, const Tensor* input, Tensor* output
) noexcept nogil:
    shape_output(state, output, shape_like(&call.x, call.x.planes, call.out))
    resample(state, &call, input, output, False)


cdef void resample_backward(
    State* state, ResampleCall call, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    expect_shape(state, gradOutput, shape_like(&call.x, call.x.planes, call.out))
    shape_output(state, gradInput, shape_like(&call.x, call.x.planes, call.x.size))
    resample(state, &call, gradOutput, gradInput, True)


cdef void pad_axis(
    State* state, ResampleCall* call, int axis, const char* first, idx before, const char* last,
    idx after,
) noexcept nogil:
    cdef idx n = call.x.size[axis], most = n - 1 if call.rule == REFLECT else INT32_MAX
    call.pad[axis] = within(state, first, before, -INT32_MAX, most)
    call.out[axis] = call.pad[axis] + n + within(state, last, after, -INT32_MAX, most)
    if call.out[axis] < 1:
        fail(state, THNN_VALUE_ERROR,
             "%s is %lld and %s is %lld, expected them to leave some of input's length %lld",
             first, before, last, after, n)


cdef ResampleCall spatial_padding(
    State* state, ResampleRule rule, const Tensor* input, idx left, idx right, idx top, idx bottom
) noexcept nogil:
    cdef ResampleCall call = same_size(rule, planes_of(state, input, 2))
    pad_axis(state, &call, 2, "pad_l", left, "pad_r", right)
    pad_axis(state, &call, 1, "pad_t", top, "pad_b", bottom)
    return call


cdef ResampleCall nearest_call(
    State* state, const Tensor* input, int axes, idx scale
) noexcept nogil:
    cdef ResampleCall call = same_size(NEAREST, planes_of(state, input, axes))
    cdef int axis
    scale = within(state, "scale_factor", scale, 1, INT32_MAX)
    for axis in range(3 - axes, 3):
        call.out[axis] = times(call.out[axis], scale)
    return call


cdef ResampleCall linear_call(
    State* state, const Tensor* tensor, int axes, bint align_corners
) noexcept nogil:
    """The input and the output both start with the tensor's sizes."""
    if tensor.ndim != axes + 2:
        refuse_shape(state, tensor, b"(N, C, H, W)" if axes == 2 else b"(N, C, T, H, W)")
    cdef ResampleRule rule = LINEAR_CORNERS if align_corners else LINEAR_EDGES
    return same_size(rule, planes_of(state, tensor, axes))


cdef void interpolate_forward(
    State* state, const Tensor* input, Tensor* output, int axes, idx depth, idx height, idx width,
    bint align_corners,
) noexcept nogil:
    cdef ResampleCall call = linear_call(state, input, axes, align_corners)
    call.out[0] = within(state, "outputDepth", depth, 1, IDX_MAX)
    call.out[1] = within(state, "outputHeight", height, 1, IDX_MAX)
    call.out[2] = within(state, "outputWidth", width, 1, IDX_MAX)
    resample_forward(state, call, input, output)


cdef void interpolate_backward(
    State* state, const Tensor* gradOutput, Tensor* gradInput, int axes, idx batch, idx planes,
    idx depth, idx height, idx width, idx out_depth, idx out_height, idx out_width,
    bint align_corners,
) noexcept nogil:
    cdef ResampleCall call = linear_call(state, gradOutput, axes, align_corners)
    told(state, "nbatch", batch, call.x.batch)
    told(state, "nchannels", planes, call.x.planes)
    told(state, "outputDepth", out_depth, call.out[0])
    told(state, "outputHeight", out_height, call.out[1])
    told(state, "outputWidth", out_width, call.out[2])
    call.x.size[0] = within(state, "inputDepth", depth, 1, IDX_MAX)
    call.x.size[1] = within(state, "inputHeight", height, 1, IDX_MAX)
    call.x.size[2] = within(state, "inputWidth", width, 1, IDX_MAX)
    resample_backward(state, call, gradOutput, gradInput)
