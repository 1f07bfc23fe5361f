"""BCECriterion: the binary cross-entropy of probabilities."""

from .common cimport State, Tensor
from .losses cimport BCE_LOSS

include "criterion.pxi"


cdef void BCECriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights,
) noexcept nogil:
    criterion(state, BCE_LOSS, input, target, output, False, sizeAverage, weights)


cdef void BCECriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights,
) noexcept nogil:
    criterion(state, BCE_LOSS, input, target, gradInput, True, sizeAverage, weights)
