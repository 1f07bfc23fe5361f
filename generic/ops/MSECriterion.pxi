"""MSECriterion: (x - target) ** 2."""

from .common cimport State, Tensor
from .losses cimport MSE_LOSS

include "criterion.pxi"


cdef void MSECriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    criterion(state, MSE_LOSS, input, target, output, False, sizeAverage)


cdef void MSECriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    criterion(state, MSE_LOSS, input, target, gradInput, True, sizeAverage)
