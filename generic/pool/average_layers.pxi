"""The average poolings, sliding and adaptive."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, THNN_VALUE_ERROR, Axis, Planes, State, Tensor, Window, expect_shape,
    fail, idx, planes_of, real, reals, shape_like, shape_output, shape_output_as, sliding,
    window_over,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, start_watch

include "range_pooling.pxi"
include "ranges.pxi"


cdef void sum_ranges(
    State* state, const Planes* x, const Window* window, const Tensor* source, Tensor* target,
    Reduction reduction, Divisor divisor, const real* weight, const Tensor* bias,
) noexcept nogil:
    """pool_ranges, for sums that may overflow before they are divided."""
    cdef Retry retry
    cdef bint watch = start_watch()
    pool_ranges(state, x, window, source, target, reduction, divisor, weight, reals(bias))
    if overflowed(watch) and plan_retry(state, &retry, source, target, bias):
        pool_ranges(state, x, window, &retry.source, &retry.result, reduction, divisor, weight,
                    reals(&retry.bias) if bias else NULL)
        finish_retry(state, &retry, target)


cdef void average(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Divisor divisor, const real* weight=NULL, const Tensor* bias=NULL,
) noexcept nogil:
    shape_output(state, output, shape_like(x, x.planes, &window.out[0]))
    sum_ranges(state, x, window, input, output, AVERAGE, divisor, weight, bias)


cdef void average_gradient(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, Tensor* gradInput, Divisor divisor, const real* weight=NULL,
) noexcept nogil:
    expect_shape(state, gradOutput, shape_like(x, x.planes, &window.out[0]))
    shape_output_as(state, gradInput, input)
    sum_ranges(state, x, window, gradOutput, gradInput, SPREAD, divisor, weight, NULL)


cdef inline Divisor divisor_for(bint count_include_pad) noexcept nogil:
    return TAPS_IN_PADDING_TOO if count_include_pad else TAPS_IN_INPUT


cdef void SpatialAveragePooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, bint ceil_mode, bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(state, &x, sliding(1), sliding(kH, dH, padH),
                                     sliding(kW, dW, padW), POOL_CEIL if ceil_mode else POOL_FLOOR)
    average(state, &x, &window, input, output, divisor_for(count_include_pad))


cdef void SpatialAveragePooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx kW, idx kH,
    idx dW, idx dH, idx padW, idx padH, bint ceil_mode, bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(state, &x, sliding(1), sliding(kH, dH, padH),
                                     sliding(kW, dW, padW), POOL_CEIL if ceil_mode else POOL_FLOOR)
    average_gradient(state, &x, &window, input, gradOutput, gradInput,
                     divisor_for(count_include_pad))


cdef Window window_inside(
    State* state, const Planes* x, Axis t, Axis h, Axis w, bint ceil_mode
) noexcept nogil:
    """A window that is no longer than the input, whatever the padding."""
    cdef Window window = window_over(state, x, t, h, w, POOL_CEIL if ceil_mode else POOL_FLOOR)
    cdef const char* letters = "THW"
    cdef int i
    for i in range(3):
        if window.axis[i].kernel > x.size[i]:
            fail(state, THNN_VALUE_ERROR, "k%c is %lld, expected at most input's length %lld",
                 letters[i], window.axis[i].kernel, x.size[i])
    return window


cdef void VolumetricAveragePooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx kT, idx kW, idx kH, idx dT, idx dW,
    idx dH, idx padT, idx padW, idx padH, bint ceil_mode, bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_inside(state, &x, sliding(kT, dT, padT), sliding(kH, dH, padH),
                                       sliding(kW, dW, padW), ceil_mode)
    average(state, &x, &window, input, output, divisor_for(count_include_pad))


cdef void VolumetricAveragePooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx kT, idx kW,
    idx kH, idx dT, idx dW, idx dH, idx padT, idx padW, idx padH, bint ceil_mode,
    bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_inside(state, &x, sliding(kT, dT, padT), sliding(kH, dH, padH),
                                       sliding(kW, dW, padW), ceil_mode)
    average_gradient(state, &x, &window, input, gradOutput, gradInput,
                     divisor_for(count_include_pad))


cdef void SpatialAdaptiveAveragePooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx owidth, idx oheight
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window(state, &x, oheight, owidth)
    average(state, &x, &window, input, output, TAPS_IN_INPUT)


cdef void SpatialAdaptiveAveragePooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window_of(state, &x, gradOutput)
    average_gradient(state, &x, &window, input, gradOutput, gradInput, TAPS_IN_INPUT)
