"""VolumetricMaxPooling: the dilated case with dilation 1."""

from .common cimport State, Tensor, idx

include "VolumetricDilatedMaxPooling.pxi"


cdef void VolumetricMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kT, idx kW, idx kH,
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, bint ceilMode, bint with_indices,
) noexcept nogil:
    VolumetricDilatedMaxPooling_updateOutput(state, input, output, indices, kT, kW, kH, dT, dW, dH,
                                             pT, pW, pH, 1, 1, 1, ceilMode, with_indices)


cdef void VolumetricMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    bint ceilMode,
) noexcept nogil:
    VolumetricDilatedMaxPooling_updateGradInput(state, input, gradOutput, gradInput, indices,
                                                kT, kW, kH, dT, dW, dH, pT, pW, pH, 1, 1, 1,
                                                ceilMode)
