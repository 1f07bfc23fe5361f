"""MarginCriterion: max(0, margin - x * target)."""

from .common cimport State, Tensor
from .losses cimport MARGIN_LOSS

include "criterion.pxi"


cdef void MarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    double margin,
) noexcept nogil:
    criterion(state, MARGIN_LOSS, input, target, output, False, sizeAverage, NULL, margin)


cdef void MarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    double margin,
) noexcept nogil:
    criterion(state, MARGIN_LOSS, input, target, gradInput, True, sizeAverage, NULL, margin)
