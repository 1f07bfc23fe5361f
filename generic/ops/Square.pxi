"""Square: x * x."""

from .common cimport State, Tensor
from .elementwise cimport SQUARE_BACKWARD, SQUARE_FORWARD

include "activation.pxi"


cdef void Square_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, SQUARE_FORWARD, input, input, output)


cdef void Square_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    activate(state, SQUARE_BACKWARD, input, gradOutput, gradInput)
