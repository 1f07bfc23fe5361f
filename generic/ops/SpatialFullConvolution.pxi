"""A transposed 2-D convolution."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void SpatialFullConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx adjW, idx adjH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))


cdef void SpatialFullConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx adjW, idx adjH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))


cdef void SpatialFullConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH,
    idx padW, idx padH, idx adjW, idx adjH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))
