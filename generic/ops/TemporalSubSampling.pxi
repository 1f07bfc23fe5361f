"""TemporalSubSampling: a scaled sum over a window of frames, feature by feature."""

from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Planes, State, Tensor, Window, dims, expect_shape, fail, idx, reals,
    sliding, told, within,
)
from .pooling cimport NO_DIVISOR

include "pooling_calls.pxi"


cdef Window frames_window(State* state, const Planes* x, idx kW, idx dW) noexcept nogil:
    """Unlike other strides, this one may be 2**31 or more."""
    if not 1 <= kW <= x.size[2]:
        fail(state, THNN_VALUE_ERROR,
             "kW is %lld, expected 1 to %lld, the L of input's shape ([N,] L, F)", kW, x.size[2])
    within(state, "dW", dW, 1, IDX_MAX)
    cdef idx out = 1 if state.status else (x.size[2] - kW) // dW + 1
    return Window(axis=[sliding(1), sliding(1), sliding(kW, dW)], out=[1, 1, out], out_volume=out,
                  taps=kW)


cdef void TemporalSubSampling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx dW, idx inputFrameSize,
) noexcept nogil:
    cdef Planes x = frames_of(state, input)
    cdef Window window = frames_window(state, &x, kW, dW)
    told(state, "inputFrameSize", inputFrameSize, x.planes)
    expect_shape(state, weight, dims(x.planes))
    expect_shape(state, bias, dims(x.planes))
    average(state, &x, &window, input, output, NO_DIVISOR, reals(weight), bias)


cdef void TemporalSubSampling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx dW,
) noexcept nogil:
    cdef Planes x = frames_of(state, input)
    cdef Window window = frames_window(state, &x, kW, dW)
    expect_shape(state, gradOutput, pooled_shape(&x, &window))
    expect_shape(state, weight, dims(x.planes))
    average_gradient(state, &x, &window, input, gradOutput, gradInput, NO_DIVISOR, reals(weight))


cdef void TemporalSubSampling_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx dW, double scale,
) noexcept nogil:
    cdef Planes x = frames_of(state, input)
    cdef Window window = frames_window(state, &x, kW, dW)
    subsampling_parameters(state, &x, &window, input, gradOutput, gradWeight, gradBias, scale)
