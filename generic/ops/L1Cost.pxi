"""L1Cost: the sum of |x|."""

from .common cimport State, Tensor
from .losses cimport L1_LOSS

include "criterion.pxi"


cdef void L1Cost_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    criterion(state, L1_LOSS, input, input, output, False, False)


cdef void L1Cost_updateGradInput(
    State* state, const Tensor* input, const Tensor* _gradOutput, Tensor* gradInput
) noexcept nogil:
    criterion(state, L1_LOSS, input, input, gradInput, True, False)
