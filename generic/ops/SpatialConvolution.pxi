"""A 2-D convolution without padding, forward only."""

from .common cimport THNN_AUTO, State, Tensor, idx

include "convolution_layer.pxi"


cdef void SpatialConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx dW, idx dH,
) noexcept nogil:
    forward(state, input, output, weight, bias, spatial(THNN_AUTO, THNN_AUTO, dW, dH, 0, 0, 1))
