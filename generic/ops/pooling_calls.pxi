"""What the poolings' entry points share: their checks, and the calls of the engine.

The temporal layers have one axis and are channels-last. All others have more, and are planar.
"""

from libc.string cimport memmove

from .calls cimport PoolCall
from .common cimport (
    IDX_MAX, POOL_CEIL, POOL_FLOOR, Layout, Planes, Shape, State, Tensor, Window,
    channels_last_layout, expect_shape, idx, planar_layout, planes_of, real, reals, shape_like,
    shape_output, shape_output_as, skip_output, sliding, take_workspace, times, window_over, within,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch
from .pooling cimport (
    ADAPTIVE, ADD_AT_POSITIONS, ADD_AT_TAPS, NO_DIVISOR, POOL_ARGMAX, POOL_ARGMAX_TAP, POOL_MAX,
    POOL_SUM, POOL_SUM_GRADIENT, TAPS_IN_INPUT, TAPS_IN_PADDING_TOO, Divisor, IndexUse, PoolingKind,
    PoolingPlan, create_pooling, follow_indices, reshape_pooling, run_pooling,
)

include "frames.pxi"
include "results.pxi"


cdef Planes output_planes(
    State* state, const PoolCall* call, const Planes* x, const idx* size
) noexcept nogil:
    """The output's sizes: those of gradOutput, or without it the (T, H, W) of `size`, unchecked."""
    if call.gradOutput:
        return planes_of(state, call.gradOutput, x.axes)
    cdef Planes y = x[0]
    y.size = [size[0], size[1], size[2]]
    return y


cdef Shape pooled_shape(const Planes* x, const Window* window) noexcept nogil:
    if x.axes > 1:
        return shape_like(x, x.planes, &window.out[0])
    return sequence_like(x, window.out[2], x.planes)


cdef Shape indices_shape(const Planes* x, const Window* window) noexcept nogil:
    """An adaptive pooling has rows and columns, on an axis before all others."""
    cdef Shape shape = pooled_shape(x, window)
    if window.axis[2].kernel == ADAPTIVE:
        memmove(&shape.size[1], &shape.size[0], shape.ndim * sizeof(idx))
        shape.ndim, shape.size[0] = shape.ndim + 1, 2
    return shape


cdef inline Window sliding_window(
    State* state, const PoolCall* call, const Planes* x, const char* pad_name="pad"
) noexcept nogil:
    return window_over(state, x, sliding(call.kT, call.dT, call.padT, call.dilationT),
                       sliding(call.kH, call.dH, call.padH, call.dilationH),
                       sliding(call.kW, call.dW, call.padW, call.dilationW),
                       POOL_CEIL if call.ceil_mode else POOL_FLOOR, pad_name)


cdef Window adaptive_window(State* state, const PoolCall* call, const Planes* x) noexcept nogil:
    cdef Planes y = output_planes(state, call, x, [1, call.outputH, call.outputW])
    cdef idx width = within(state, "owidth", y.size[2], 1, IDX_MAX)
    cdef Window window
    cdef int i
    window.out = [1, within(state, "oheight", y.size[1], 1, IDX_MAX), width]
    window.out_volume = times(window.out[1], window.out[2])
    for i in range(3):
        window.axis[i] = sliding(ADAPTIVE, 0)
        window.axis[i].size, window.axis[i].out = x.size[i], window.out[i]
    return window


cdef inline Layout layout_of(const Planes* x, idx volume) noexcept nogil:
    return planar_layout(x.planes, volume) if x.axes > 1 else channels_last_layout(x.planes, volume)


cdef void pool(
    State* state, PoolingKind kind, const Planes* x, const Window* window, const Tensor* source,
    const Tensor* target, void* extra, Divisor divisor=NO_DIVISOR, const real* weight=NULL,
    const real* bias=NULL,
) noexcept nogil:
    """Creates, reshapes and runs."""
    if state.status or not x.batch:
        return
    cdef const PoolingPlan* plan = reshape_pooling(
        state, create_pooling(state, kind, window.axis, x.planes, divisor, weight, bias), x,
        window.out, layout_of(x, x.volume), layout_of(x, window.out_volume))
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_pooling(plan, reals(source), reals(target), extra, workspace, &state.report)


cdef void shape_maxima(
    State* state, const PoolCall* call, const Planes* x, const Window* window
) noexcept nogil:
    """Sizes the results of either verb of a max pooling, and checks what it reads."""
    if call.gradInput:
        expect_shape(state, call.gradOutput, pooled_shape(x, window))
        expect_shape(state, call.indices, indices_shape(x, window))
        shape_output_as(state, call.gradInput, call.input)
        return
    shape_output(state, call.output, pooled_shape(x, window))
    if call.with_indices:
        shape_output(state, call.indices, indices_shape(x, window))
    else:
        skip_output(state, call.indices, "with_indices=False")


cdef void max_pooling(
    State* state, const PoolCall* call, const Planes* x, Window window,
    IndexUse use=ADD_AT_POSITIONS,
) noexcept nogil:
    """Serves both verbs. `use` says how the gradient reads the indices."""
    cdef PoolingKind kind = POOL_ARGMAX_TAP if use == ADD_AT_TAPS else POOL_ARGMAX
    shape_maxima(state, call, x, &window)
    if call.gradInput:
        follow_indices(state, use, x, &window, call.gradOutput, call.gradInput, call.indices)
    else:
        pool(state, kind if call.with_indices else POOL_MAX, x, &window, call.input, call.output,
             call.indices.data)


cdef void average_pooling(
    State* state, const PoolCall* call, const Planes* x, Window window
) noexcept nogil:
    """Serves both verbs. With a weight, a window's sum is multiplied by it and not divided.

    If a sum overflowed before it was divided, it pools again on a scaled-down source.
    """
    shape_results(state, call, pooled_shape(x, &window))
    cdef PoolingKind kind = POOL_SUM_GRADIENT if call.gradInput else POOL_SUM
    cdef Divisor divisor = (NO_DIVISOR if call.weight else
                            TAPS_IN_PADDING_TOO if call.count_include_pad else TAPS_IN_INPUT)
    cdef const Tensor* source = call.gradOutput or call.input
    cdef Tensor* target = call.gradInput or call.output
    cdef Retry retry
    cdef bint watch = start_watch()
    pool(state, kind, x, &window, source, target, NULL, divisor, reals(call.weight),
         reals(call.bias))
    if overflowed(watch) and plan_retry(state, &retry, source, target, call.bias):
        pool(state, kind, x, &window, &retry.source, &retry.result, NULL, divisor,
             reals(call.weight), reals(&retry.bias) if call.bias else NULL)
        finish_retry(state, &retry, target)
        state.report.fell_back = True
