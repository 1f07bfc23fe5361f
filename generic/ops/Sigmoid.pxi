"""Sigmoid: 1 / (1 + exp(-x))."""

from .common cimport State, Tensor
from .elementwise cimport SIGMOID_BACKWARD, SIGMOID_FORWARD

include "activation.pxi"


cdef void Sigmoid_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, SIGMOID_FORWARD, input, input, output)


cdef void Sigmoid_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    activate(state, SIGMOID_BACKWARD, output, gradOutput, gradInput)
