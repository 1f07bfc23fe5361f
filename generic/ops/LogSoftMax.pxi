"""LogSoftMax: x less the logarithm of the sum of exp(x) across the channels."""

from .common cimport State, Tensor

include "softmax_layer.pxi"


cdef void LogSoftMax_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    softmax_layer(state, True, input, NULL, NULL, output)


cdef void LogSoftMax_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    softmax_layer(state, True, input, output, gradOutput, gradInput)
