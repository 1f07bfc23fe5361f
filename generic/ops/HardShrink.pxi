"""HardShrink: x where |x| is above lambda, and 0 elsewhere."""

from .common cimport State, Tensor
from .elementwise cimport HARD_SHRINK

include "activation.pxi"


cdef void HardShrink_updateOutput(
    State* state, const Tensor* input, Tensor* output, double lambda_
) noexcept nogil:
    activate(state, HARD_SHRINK, input, input, output, lambda_)


cdef void HardShrink_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double lambda_
) noexcept nogil:
    activate(state, HARD_SHRINK, input, gradOutput, gradInput, lambda_)
