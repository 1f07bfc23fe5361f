"""SoftMax: exp(x) divided by its sum across the channels."""

from .common cimport State, Tensor

include "softmax_layer.pxi"


cdef void SoftMax_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    softmax_layer(state, False, input, NULL, NULL, output)


cdef void SoftMax_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    softmax_layer(state, False, input, output, gradOutput, gradInput)
