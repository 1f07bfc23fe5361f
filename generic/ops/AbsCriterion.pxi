"""AbsCriterion: |x - target|."""

from .common cimport State, Tensor
from .losses cimport ABS_LOSS

include "criterion.pxi"


cdef void AbsCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    criterion(state, ABS_LOSS, input, target, output, False, sizeAverage)


cdef void AbsCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    criterion(state, ABS_LOSS, input, target, gradInput, True, sizeAverage)
