"""A 3-D convolution, whose weight may be flattened to a matrix."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void VolumetricConvolutionMM_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))


cdef void VolumetricConvolutionMM_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kT, idx kW, idx kH,
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))


cdef void VolumetricConvolutionMM_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT,
    idx pW, idx pH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))
