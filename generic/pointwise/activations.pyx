"""The activations and recurrent cells. include/pointwise/formulas.c holds their formulas."""

from .common cimport State, Tensor, expect_at_least, expect_like

include "elementwise.pxi"
include "gates.pxi"
include "slopes.pxi"
include "softmax.pxi"


# Above this, softplus(x) is x to the last bit. As a threshold, it keeps beta * x from overflowing.
cdef double LINEAR_SOFTPLUS = 100


cdef void Abs_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, formulas(state.isa).absolute, PLAIN, input, input, output)


cdef void Abs_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    activate(state, formulas(state.isa).absolute_gradient, PLAIN, input, gradOutput, gradInput)


cdef void Square_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, formulas(state.isa).square, PLAIN, input, input, output)


cdef void Square_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    activate(state, formulas(state.isa).square_gradient, PLAIN, input, gradOutput, gradInput)


cdef void Sqrt_updateOutput(
    State* state, const Tensor* input, Tensor* output, double eps
) noexcept nogil:
    activate(state, formulas(state.isa).root, PLAIN, input, input, output, eps)


cdef void Sqrt_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    expect_like(state, output, input)
    activate(state, formulas(state.isa).root_gradient, PLAIN, output, gradOutput, gradInput)


cdef void Sigmoid_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, formulas(state.isa).sigmoid, EXPONENTIAL, input, input, output)


cdef void Sigmoid_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    activate(state, formulas(state.isa).sigmoid_gradient, PLAIN, output, gradOutput, gradInput)


cdef void Tanh_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    activate(state, formulas(state.isa).tangent, EXPONENTIAL, input, input, output)


cdef void Tanh_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    activate(state, formulas(state.isa).tangent_gradient, PLAIN, output, gradOutput, gradInput)


cdef void LogSigmoid_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* buffer
) noexcept nogil:
    activate(state, formulas(state.isa).log_sigmoid, 2 * EXPONENTIAL, input, input, output)


cdef void LogSigmoid_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* buffer,
) noexcept nogil:
    activate(state, formulas(state.isa).log_sigmoid_gradient, EXPONENTIAL, input, gradOutput,
             gradInput)


cdef void SoftPlus_updateOutput(
    State* state, const Tensor* input, Tensor* output, double beta, double threshold
) noexcept nogil:
    activate(state, formulas(state.isa).softplus, 2 * EXPONENTIAL, input, input, output, beta,
             min(threshold, LINEAR_SOFTPLUS))


cdef void SoftPlus_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output, double beta, double threshold,
) noexcept nogil:
    expect_like(state, output, input)
    activate(state, formulas(state.isa).softplus_gradient, EXPONENTIAL, input, gradOutput,
             gradInput, beta, min(threshold, LINEAR_SOFTPLUS))


cdef void ELU_updateOutput(
    State* state, const Tensor* input, Tensor* output, double alpha, bint inplace
) noexcept nogil:
    activate(state, formulas(state.isa).elu, EXPONENTIAL, input, input, output, alpha)


cdef void ELU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output, double alpha, bint inplace,
) noexcept nogil:
    expect_like(state, output, input)
    expect_at_least(state, "alpha", alpha, 0, "")
    activate(state, formulas(state.isa).elu_gradient, PLAIN, output, gradOutput, gradInput, alpha)


cdef void LeakyReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, double negval, bint inplace
) noexcept nogil:
    if inplace:
        expect_at_least(state, "negval", negval, 0, " with inplace")
    activate(state, formulas(state.isa).leaky, PLAIN, input, input, output, negval)


cdef void LeakyReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double negval,
    bint inplace,
) noexcept nogil:
    if inplace:
        expect_at_least(state, "negval", negval, 0, " with inplace")
    activate(state, formulas(state.isa).leaky, PLAIN, input, gradOutput, gradInput, negval)


cdef void Threshold_updateOutput(
    State* state, const Tensor* input, Tensor* output, double threshold, double val, bint inplace
) noexcept nogil:
    if inplace:
        expect_at_least(state, "threshold", threshold, val, " (val) with inplace")
    activate(state, formulas(state.isa).threshold, PLAIN, input, input, output, threshold, val)


cdef void Threshold_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    double threshold, double val, bint inplace,
) noexcept nogil:
    if inplace:
        expect_at_least(state, "threshold", threshold, val, " (val) with inplace")
    activate(state, formulas(state.isa).threshold_gradient, PLAIN, input, gradOutput, gradInput,
             threshold)


cdef void HardTanh_updateOutput(
    State* state, const Tensor* input, Tensor* output, double min_val, double max_val, bint inplace
) noexcept nogil:
    expect_at_least(state, "max_val", max_val, min_val, " (min_val)")
    activate(state, formulas(state.isa).clip, PLAIN, input, input, output, min_val, max_val)


cdef void HardTanh_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double min_val,
    double max_val, bint inplace,
) noexcept nogil:
    expect_at_least(state, "max_val", max_val, min_val, " (min_val)")
    activate(state, formulas(state.isa).clip_gradient, PLAIN, input, gradOutput, gradInput, min_val,
             max_val)


cdef void HardShrink_updateOutput(
    State* state, const Tensor* input, Tensor* output, double lambda_
) noexcept nogil:
    activate(state, formulas(state.isa).shrink, PLAIN, input, input, output, lambda_)


cdef void HardShrink_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double lambda_
) noexcept nogil:
    activate(state, formulas(state.isa).shrink, PLAIN, input, gradOutput, gradInput, lambda_)


cdef void SoftShrink_updateOutput(
    State* state, const Tensor* input, Tensor* output, double lambda_
) noexcept nogil:
    expect_at_least(state, "lambda_", lambda_, 0, "")
    activate(state, formulas(state.isa).soft_shrink, PLAIN, input, input, output, lambda_)


cdef void SoftShrink_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double lambda_
) noexcept nogil:
    expect_at_least(state, "lambda_", lambda_, 0, "")
    activate(state, formulas(state.isa).shrink, PLAIN, input, gradOutput, gradInput, lambda_)
