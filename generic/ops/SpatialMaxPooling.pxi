"""SpatialMaxPooling: the dilated case with dilation 1."""

from .common cimport State, Tensor, idx

include "SpatialDilatedMaxPooling.pxi"


cdef void SpatialMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, bint ceil_mode, bint with_indices,
) noexcept nogil:
    SpatialDilatedMaxPooling_updateOutput(state, input, output, indices, kW, kH, dW, dH, padW, padH,
                                          1, 1, ceil_mode, with_indices)


cdef void SpatialMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, bint ceil_mode,
) noexcept nogil:
    SpatialDilatedMaxPooling_updateGradInput(state, input, gradOutput, gradInput, indices, kW, kH,
                                             dW, dH, padW, padH, 1, 1, ceil_mode)
