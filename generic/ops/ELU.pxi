"""ELU: x above 0, and alpha * (exp(x) - 1) below."""

from .common cimport State, Tensor, expect_at_least, expect_like
from .elementwise cimport ELU_BACKWARD, ELU_FORWARD

include "activation.pxi"


cdef void ELU_updateOutput(
    State* state, const Tensor* input, Tensor* output, double alpha, bint inplace
) noexcept nogil:
    activate(state, ELU_FORWARD, input, input, output, alpha)


cdef void ELU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output, double alpha, bint inplace,
) noexcept nogil:
    expect_like(state, output, input)
    expect_at_least(state, "alpha", alpha, 0, "")
    activate(state, ELU_BACKWARD, output, gradOutput, gradInput, alpha)
