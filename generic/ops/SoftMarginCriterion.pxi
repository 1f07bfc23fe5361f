"""SoftMarginCriterion: log(1 + exp(-x * target))."""

from .common cimport State, Tensor
from .losses cimport SOFT_MARGIN_LOSS

include "criterion.pxi"


cdef void SoftMarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    criterion(state, SOFT_MARGIN_LOSS, input, target, output, False, sizeAverage)


cdef void SoftMarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    criterion(state, SOFT_MARGIN_LOSS, input, target, gradInput, True, sizeAverage)
