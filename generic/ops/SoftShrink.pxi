"""SoftShrink: x moved toward 0 by lambda, and no further than 0."""

from .common cimport State, Tensor, expect_at_least
from .elementwise cimport HARD_SHRINK, SOFT_SHRINK

include "activation.pxi"


cdef void SoftShrink_updateOutput(
    State* state, const Tensor* input, Tensor* output, double lambda_
) noexcept nogil:
    expect_at_least(state, "lambda_", lambda_, 0, "")
    activate(state, SOFT_SHRINK, input, input, output, lambda_)


cdef void SoftShrink_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double lambda_
) noexcept nogil:
    expect_at_least(state, "lambda_", lambda_, 0, "")
    activate(state, HARD_SHRINK, input, gradOutput, gradInput, lambda_)
