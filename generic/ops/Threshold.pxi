"""Threshold: x above the threshold, and val elsewhere. ReLU is the case where both are 0."""

from .common cimport State, Tensor, expect_at_least
from .elementwise cimport THRESHOLD_BACKWARD, THRESHOLD_FORWARD

include "activation.pxi"


cdef void Threshold_updateOutput(
    State* state, const Tensor* input, Tensor* output, double threshold, double val, bint inplace
) noexcept nogil:
    if inplace:
        expect_at_least(state, "threshold", threshold, val, " (val) with inplace")
    activate(state, THRESHOLD_FORWARD, input, input, output, threshold, val)


cdef void Threshold_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    double threshold, double val, bint inplace,
) noexcept nogil:
    if inplace:
        expect_at_least(state, "threshold", threshold, val, " (val) with inplace")
    activate(state, THRESHOLD_BACKWARD, input, gradOutput, gradInput, threshold)
