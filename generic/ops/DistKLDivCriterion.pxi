"""DistKLDivCriterion: target * (log(target) - x), where the target is positive."""

from .common cimport State, Tensor
from .losses cimport KL_LOSS

include "criterion.pxi"


cdef void DistKLDivCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    criterion(state, KL_LOSS, input, target, output, False, sizeAverage)


cdef void DistKLDivCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    criterion(state, KL_LOSS, input, target, gradInput, True, sizeAverage)
