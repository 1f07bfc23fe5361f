"""SoftPlus: log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold."""

from .common cimport State, Tensor, expect_like
from .elementwise cimport SOFTPLUS_BACKWARD, SOFTPLUS_FORWARD

include "activation.pxi"


# Above this, softplus(x) is x to the last bit. As a threshold, it keeps beta * x from overflowing.
cdef double LINEAR_SOFTPLUS = 100


cdef void SoftPlus_updateOutput(
    State* state, const Tensor* input, Tensor* output, double beta, double threshold
) noexcept nogil:
    activate(state, SOFTPLUS_FORWARD, input, input, output, beta, min(threshold, LINEAR_SOFTPLUS))


cdef void SoftPlus_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output, double beta, double threshold,
) noexcept nogil:
    expect_like(state, output, input)
    activate(state, SOFTPLUS_BACKWARD, input, gradOutput,
             gradInput, beta, min(threshold, LINEAR_SOFTPLUS))
