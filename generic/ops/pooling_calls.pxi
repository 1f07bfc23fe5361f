"""What the poolings' entry points share: their checks, and the calls of the engine.

The temporal layers have one axis and are channels-last. All others have more, and are planar.
"""

from libc.string cimport memmove

from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Axis, Layout, Planes, Shape, State, Tensor, Window,
    channels_last_layout, dims, expect_shape, fail, idx, planar_layout, real, reals, refuse_shape,
    scratch, shape_like, shape_output, shape_output_as, skip_output, sliding, take_workspace, times,
    within,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, scratch_like, start_watch
from .pooling cimport (
    ADAPTIVE, ADD_AT_POSITIONS, NO_DIVISOR, POOL_ARGMAX, POOL_ARGMAX_TAP, POOL_MAX, POOL_SUM,
    POOL_SUM_CORRELATION, POOL_SUM_GRADIENT, READ_AT_POSITIONS, STORE_AT_POSITIONS, TAPS_IN_INPUT,
    TAPS_IN_PADDING_TOO, Divisor, IndexUse, PoolingKind, PoolingPlan, create_pooling,
    follow_indices, fractional_max_pool, reshape_pooling, run_pooling,
)


cdef Planes frames_of(State* state, const Tensor* input) noexcept nogil:
    """Reads a shape of ([N,] L, F) as F planes of length L."""
    cdef bint batched = input.ndim == 3
    cdef Planes x = Planes(axes=1, batched=batched, batch=1, planes=1, size=[1, 1, 1], volume=1)
    if 2 <= input.ndim <= 3 and input.size[batched] and input.size[batched + 1]:
        x.batch, x.planes = input.size[0] if batched else 1, input.size[batched + 1]
        x.volume = x.size[2] = input.size[batched]
    else:
        refuse_shape(state, input, "([N,] L, F), empty only in N")
    return x


cdef Shape pooled_shape(const Planes* x, const Window* window) noexcept nogil:
    if x.axes > 1:
        return shape_like(x, x.planes, &window.out[0])
    return dims(x.batch, window.out[2], x.planes) if x.batched else dims(window.out[2], x.planes)


cdef Shape indices_shape(const Planes* x, const Window* window) noexcept nogil:
    """An adaptive pooling has rows and columns, on an axis before all others."""
    cdef Shape shape = pooled_shape(x, window)
    if window.axis[2].kernel == ADAPTIVE:
        memmove(&shape.size[1], &shape.size[0], shape.ndim * sizeof(idx))
        shape.ndim, shape.size[0] = shape.ndim + 1, 2
    return shape


cdef Window adaptive_window(State* state, const Planes* x, idx oheight, idx owidth) noexcept nogil:
    cdef Window window
    cdef int i
    owidth = within(state, "owidth", owidth, 1, IDX_MAX)
    window.out = [1, within(state, "oheight", oheight, 1, IDX_MAX), owidth]
    window.out_volume = times(window.out[1], window.out[2])
    for i in range(3):
        window.axis[i] = sliding(ADAPTIVE, 0)
        window.axis[i].size, window.axis[i].out = x.size[i], window.out[i]
    return window


cdef Window fractional_window(
    State* state, const Planes* x, const idx* out, const idx* kernel, const char* letters
) noexcept nogil:
    """`letters` are the axes' names in THNN. The stride of 1 only bounds how windows overlap."""
    cdef Window window
    cdef int i
    window.out_volume = 1
    for i in range(3):
        window.axis[i] = sliding(1)
        if i < 3 - x.axes:
            pass
        elif not 1 <= kernel[i] < x.size[i]:
            fail(state, THNN_VALUE_ERROR,
                 "poolSize%c is %lld, expected 1 or more and below input's length %lld",
                 letters[i], kernel[i], x.size[i])
        elif not 1 <= out[i] <= x.size[i] - kernel[i]:
            fail(state, THNN_VALUE_ERROR,
                 "output%c is %lld, expected 1 to %lld, input's length less poolSize%c",
                 letters[i], out[i], x.size[i] - kernel[i], letters[i])
        else:
            window.axis[i] = Axis(size=x.size[i], out=out[i], kernel=kernel[i], stride=1, pad=0,
                                  pad_end=0, dilation=1)
        window.out[i] = window.axis[i].out
        window.out_volume *= window.out[i]
    return window


cdef inline Divisor divisor_for(bint with_padding) noexcept nogil:
    return TAPS_IN_PADDING_TOO if with_padding else TAPS_IN_INPUT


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
    State* state, const Planes* x, const Window* window, Tensor* output, Tensor* indices,
    bint with_indices,
) noexcept nogil:
    shape_output(state, output, pooled_shape(x, window))
    if with_indices:
        shape_output(state, indices, indices_shape(x, window))
    else:
        skip_output(state, indices, "with_indices=False")


cdef void max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices, bint with_indices,
) noexcept nogil:
    cdef PoolingKind kind = POOL_ARGMAX if x.axes > 1 else POOL_ARGMAX_TAP
    shape_maxima(state, x, window, output, indices, with_indices)
    pool(state, kind if with_indices else POOL_MAX, x, window, input, output, indices.data)


cdef void max_gradient(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, Tensor* gradInput, const Tensor* indices,
    IndexUse use=ADD_AT_POSITIONS,
) noexcept nogil:
    expect_shape(state, gradOutput, pooled_shape(x, window))
    expect_shape(state, indices, indices_shape(x, window))
    shape_output_as(state, gradInput, input)
    follow_indices(state, use, x, window, gradOutput, gradInput, indices)


cdef void fractional_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices, const Tensor* samples, bint with_indices,
) noexcept nogil:
    cdef idx i
    expect_shape(state, samples, dims(x.batch, x.planes, x.axes))
    shape_maxima(state, x, window, output, indices, with_indices)
    for i in range(0 if state.status else samples.count):
        # A sample of 1 passes, since one just below it may have been rounded up to float32.
        if not 0 <= reals(samples)[i] <= 1:
            fail(state, THNN_VALUE_ERROR, "%s holds %g at flat position %lld, expected 0 to 1",
                 samples.name, <double>reals(samples)[i], i)
    fractional_max_pool(state, x, window, reals(input), reals(samples), reals(output),
                        <idx*>indices.data)


cdef void max_unpool(
    State* state, const Planes* x, const idx* size, const Tensor* input, Tensor* output,
    const Tensor* indices,
) noexcept nogil:
    expect_shape(state, indices, shape_like(x, x.planes, &x.size[0]))
    shape_output(state, output, shape_like(x, x.planes, size))
    follow_indices(state, STORE_AT_POSITIONS, x, NULL, input, output, indices)


cdef void max_unpool_gradient(
    State* state, const Planes* x, const idx* size, const Tensor* input, const Tensor* gradOutput,
    Tensor* gradInput, const Tensor* indices,
) noexcept nogil:
    expect_shape(state, indices, shape_like(x, x.planes, &x.size[0]))
    expect_shape(state, gradOutput, shape_like(x, x.planes, size))
    shape_output_as(state, gradInput, input)
    follow_indices(state, READ_AT_POSITIONS, x, NULL, gradInput, gradOutput, indices)


cdef void sum_windows(
    State* state, PoolingKind kind, const Planes* x, const Window* window, const Tensor* source,
    Tensor* target, Divisor divisor, const real* weight, const Tensor* bias,
) noexcept nogil:
    """Pools again on a scaled-down source if a sum overflowed before it was divided."""
    cdef Retry retry
    cdef bint watch = start_watch()
    pool(state, kind, x, window, source, target, NULL, divisor, weight, reals(bias))
    if overflowed(watch) and plan_retry(state, &retry, source, target, bias):
        pool(state, kind, x, window, &retry.source, &retry.result, NULL, divisor, weight,
             reals(&retry.bias) if bias else NULL)
        finish_retry(state, &retry, target)
        state.report.fell_back = True


cdef void average(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Divisor divisor, const real* weight=NULL, const Tensor* bias=NULL,
) noexcept nogil:
    shape_output(state, output, pooled_shape(x, window))
    sum_windows(state, POOL_SUM, x, window, input, output, divisor, weight, bias)


cdef void average_gradient(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, Tensor* gradInput, Divisor divisor, const real* weight=NULL,
) noexcept nogil:
    expect_shape(state, gradOutput, pooled_shape(x, window))
    shape_output_as(state, gradInput, input)
    sum_windows(state, POOL_SUM_GRADIENT, x, window, gradOutput, gradInput, divisor, weight, NULL)


cdef void subsampling_parameters(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, Tensor* gradWeight, Tensor* gradBias, double scale,
) noexcept nogil:
    expect_shape(state, gradOutput, pooled_shape(x, window))
    expect_shape(state, gradWeight, dims(x.planes))
    expect_shape(state, gradBias, dims(x.planes))
    if state.status or not x.batch:
        return
    cdef double* totals = <double*>scratch(state, 2 * x.planes, sizeof(double))
    cdef Retry retry
    cdef Tensor products = scratch_like(state, gradWeight)
    cdef real* increments = reals(&products)
    cdef bint watch = start_watch()
    cdef idx c, channels = x.planes
    pool(state, POOL_SUM_CORRELATION, x, window, input, gradOutput, totals)
    for c in range(0 if state.status else channels):
        increments[c] = scale * totals[c]
        reals(gradBias)[c] += scale * totals[channels + c]
    if overflowed(watch) and plan_retry(state, &retry, input, &products):
        pool(state, POOL_SUM_CORRELATION, x, window, &retry.source, gradOutput, totals)
        for c in range(channels):
            reals(&retry.result)[c] = scale * totals[c]
        finish_retry(state, &retry, &products)
        state.report.fell_back = True
    for c in range(0 if state.status else channels):
        reals(gradWeight)[c] += increments[c]
