"""LogSigmoid: -log(1 + exp(-x))."""

from .common cimport State, Tensor
from .elementwise cimport LOG_SIGMOID_BACKWARD, LOG_SIGMOID_FORWARD

include "activation.pxi"


cdef void LogSigmoid_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* buffer
) noexcept nogil:
    activate(state, LOG_SIGMOID_FORWARD, input, input, output)


cdef void LogSigmoid_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* buffer,
) noexcept nogil:
    activate(state, LOG_SIGMOID_BACKWARD, input, gradOutput, gradInput)
