"""A 2-D convolution, whose weight may be flattened to a matrix."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void SpatialConvolutionMM_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))


cdef void SpatialConvolutionMM_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))


cdef void SpatialConvolutionMM_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))
