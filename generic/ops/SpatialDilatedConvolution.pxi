"""A dilated 2-D convolution."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void SpatialDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))


cdef void SpatialDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))


cdef void SpatialDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH,
    idx padW, idx padH, idx dilationW, idx dilationH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))
