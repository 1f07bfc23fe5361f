"""SmoothL1Criterion: Huber's loss of x - target, quadratic up to 1 and linear beyond."""

from .common cimport State, Tensor
from .losses cimport SMOOTH_L1_LOSS

include "criterion.pxi"


cdef void SmoothL1Criterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    criterion(state, SMOOTH_L1_LOSS, input, target, output, False, sizeAverage)


cdef void SmoothL1Criterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    criterion(state, SMOOTH_L1_LOSS, input, target, gradInput, True, sizeAverage)
