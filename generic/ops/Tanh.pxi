"""Tanh: the hyperbolic tangent."""

from .common cimport State, Tensor
from .elementwise cimport TANH_BACKWARD, TANH_FORWARD

include "activation.pxi"


cdef void Tanh_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, TANH_FORWARD, input, input, output)


cdef void Tanh_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    activate(state, TANH_BACKWARD, output, gradOutput, gradInput)
