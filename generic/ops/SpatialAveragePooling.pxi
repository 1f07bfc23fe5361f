"""SpatialAveragePooling: the mean of each window."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, Planes, State, Tensor, Window, idx, planes_of, sliding, window_over,
)

include "pooling_calls.pxi"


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
