"""Sqrt: sqrt(x + eps)."""

from .common cimport State, Tensor, expect_like
from .elementwise cimport SQRT_BACKWARD, SQRT_FORWARD

include "activation.pxi"


cdef void Sqrt_updateOutput(
    State* state, const Tensor* input, Tensor* output, double eps
) noexcept nogil:
    activate(state, SQRT_FORWARD, input, input, output, eps)


cdef void Sqrt_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    expect_like(state, output, input)
    activate(state, SQRT_BACKWARD, output, gradOutput, gradInput)
