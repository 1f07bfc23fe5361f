"""A 3-D convolution."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void VolumetricConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias, volumetric(dT, dW, dH, pT, pW, pH, groups))


cdef void VolumetricConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             volumetric(dT, dW, dH, pT, pW, pH, groups))


cdef void VolumetricConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               volumetric(dT, dW, dH, pT, pW, pH, groups))
