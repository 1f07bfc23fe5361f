"""SpatialSubSampling: each window's sum, times its channel's weight, plus its bias."""

from .common cimport (
    POOL_FLOOR, Planes, State, Tensor, Window, dims, expect_shape, idx, planes_of, reals, sliding,
    window_over,
)
from .pooling cimport NO_DIVISOR

include "pooling_calls.pxi"


cdef Window subsampling_window(
    State* state, const Planes* x, idx kW, idx kH, idx dW, idx dH
) noexcept nogil:
    return window_over(state, x, sliding(1), sliding(kH, dH), sliding(kW, dW), POOL_FLOOR)


cdef void SpatialSubSampling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx kH, idx dW, idx dH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    expect_shape(state, weight, dims(x.planes))
    expect_shape(state, bias, dims(x.planes))
    average(state, &x, &window, input, output, NO_DIVISOR, reals(weight), bias)


cdef void SpatialSubSampling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx kH, idx dW, idx dH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    expect_shape(state, weight, dims(x.planes))
    average_gradient(state, &x, &window, input, gradOutput, gradInput, NO_DIVISOR, reals(weight))


cdef void SpatialSubSampling_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx kH, idx dW, idx dH, double scale,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    subsampling_parameters(state, &x, &window, input, gradOutput, gradWeight, gradBias, scale)
