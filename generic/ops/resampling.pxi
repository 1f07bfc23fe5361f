"""The checks that the paddings and upsamplings share, and their call of the resampling engine."""

from libc.stdint cimport INT32_MAX

from .calls cimport SampleCall
from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Planes, Shape, State, Tensor, expect_shape, fail, idx, planar_layout,
    planes_of, reals, refuse_shape, shape_like, shape_output, take_workspace, times, told, within,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .resample cimport (
    LINEAR_CORNERS, LINEAR_EDGES, NEAREST, REFLECT, ResamplePlan, Resampler, ResampleRule,
    reshape_resampler, run_resampler,
)


# A checked layer. The output has the (T, H, W) of `out`.
cdef struct ResampleLayer:
    ResampleRule rule
    Planes x
    idx out[3]
    idx pad[3]  # before each axis


cdef ResampleLayer same_size(ResampleRule rule, Planes x) noexcept nogil:
    return ResampleLayer(rule=rule, x=x, out=[x.size[0], x.size[1], x.size[2]], pad=[0, 0, 0])


cdef void resample(State* state, const SampleCall* call, const ResampleLayer* layer) noexcept nogil:
    """Sizes the result of either verb, and computes it."""
    cdef const Planes* x = &layer.x
    cdef const Tensor* source = call.gradOutput or call.input
    cdef Tensor* result = call.gradInput or call.output
    cdef bint backward = call.gradInput != NULL
    cdef Shape output = shape_like(x, x.planes, layer.out)
    expect_shape(state, call.gradOutput, output)
    shape_output(state, result, shape_like(x, x.planes, x.size) if backward else output)
    if state.status or not result.count:
        return
    cdef Resampler resampler
    resampler.rule, resampler.pad = layer.rule, [layer.pad[0], layer.pad[1], layer.pad[2]]
    cdef ResamplePlan* plan = reshape_resampler(
        state, &resampler, x, layer.out,
        planar_layout(x.planes, x.size[0] * x.size[1] * x.size[2]),
        planar_layout(x.planes, layer.out[0] * layer.out[1] * layer.out[2]), backward)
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


cdef void pad_axis(
    State* state, ResampleLayer* layer, int axis, const char* first, idx before, const char* last,
    idx after,
) noexcept nogil:
    cdef idx n = layer.x.size[axis], most = n - 1 if layer.rule == REFLECT else INT32_MAX
    layer.pad[axis] = within(state, first, before, -INT32_MAX, most)
    layer.out[axis] = layer.pad[axis] + n + within(state, last, after, -INT32_MAX, most)
    if layer.out[axis] < 1:
        fail(state, THNN_VALUE_ERROR,
             "%s is %lld and %s is %lld, expected them to leave some of input's length %lld",
             first, before, last, after, n)


cdef void pad_image(State* state, const SampleCall* call, ResampleRule rule) noexcept nogil:
    cdef ResampleLayer layer = same_size(rule, planes_of(state, call.input, 2))
    pad_axis(state, &layer, 2, "pad_l", call.pad_l, "pad_r", call.pad_r)
    pad_axis(state, &layer, 1, "pad_t", call.pad_t, "pad_b", call.pad_b)
    resample(state, call, &layer)


cdef void upsample_nearest(State* state, const SampleCall* call, int axes) noexcept nogil:
    cdef ResampleLayer layer = same_size(NEAREST, planes_of(state, call.input, axes))
    cdef idx scale = within(state, "scale_factor", call.scale_factor, 1, INT32_MAX)
    cdef int axis
    for axis in range(3 - axes, 3):
        layer.out[axis] = times(layer.out[axis], scale)
    resample(state, call, &layer)


cdef void interpolate(State* state, const SampleCall* call, int axes) noexcept nogil:
    """One side's sizes come from the array that is read, and the other's from the scalars."""
    cdef const Tensor* source = call.input or call.gradOutput
    if source.ndim != axes + 2:
        refuse_shape(state, source, b"(N, C, H, W)" if axes == 2 else b"(N, C, T, H, W)")
    cdef ResampleLayer layer = same_size(LINEAR_CORNERS if call.align_corners else LINEAR_EDGES,
                                         planes_of(state, source, axes))
    if call.input:
        layer.out[0] = within(state, "outputDepth", call.outputDepth, 1, IDX_MAX)
        layer.out[1] = within(state, "outputHeight", call.outputHeight, 1, IDX_MAX)
        layer.out[2] = within(state, "outputWidth", call.outputWidth, 1, IDX_MAX)
    else:
        told(state, "nbatch", call.nbatch, layer.x.batch)
        told(state, "nchannels", call.nchannels, layer.x.planes)
        told(state, "outputDepth", call.outputDepth, layer.out[0])
        told(state, "outputHeight", call.outputHeight, layer.out[1])
        told(state, "outputWidth", call.outputWidth, layer.out[2])
        layer.x.size[0] = within(state, "inputDepth", call.inputDepth, 1, IDX_MAX)
        layer.x.size[1] = within(state, "inputHeight", call.inputHeight, 1, IDX_MAX)
        layer.x.size[2] = within(state, "inputWidth", call.inputWidth, 1, IDX_MAX)
    resample(state, call, &layer)
