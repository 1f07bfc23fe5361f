"""Abs: |x|."""

from .common cimport State, Tensor
from .elementwise cimport ABS_BACKWARD, ABS_FORWARD

include "activation.pxi"


cdef void Abs_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, ABS_FORWARD, input, input, output)


cdef void Abs_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    activate(state, ABS_BACKWARD, input, gradOutput, gradInput)
