"""A transposed, dilated 3-D convolution."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void VolumetricFullDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW, dilationH),
                       aT, aH, aW))


cdef void VolumetricFullDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH,
    idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW, dilationH),
                        aT, aH, aW))


cdef void VolumetricFullDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH,
    accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW,
                          dilationH), aT, aH, aW))
