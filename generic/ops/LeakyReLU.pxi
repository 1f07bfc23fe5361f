"""LeakyReLU: x above 0, and negval * x below."""

from .common cimport State, Tensor, expect_at_least
from .elementwise cimport LEAKY_RELU

include "activation.pxi"


cdef void LeakyReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, double negval, bint inplace
) noexcept nogil:
    if inplace:
        expect_at_least(state, "negval", negval, 0, " with inplace")
    activate(state, LEAKY_RELU, input, input, output, negval)


cdef void LeakyReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double negval,
    bint inplace,
) noexcept nogil:
    if inplace:
        expect_at_least(state, "negval", negval, 0, " with inplace")
    activate(state, LEAKY_RELU, input, gradOutput, gradInput, negval)
