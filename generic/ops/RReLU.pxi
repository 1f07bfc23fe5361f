"""RReLU: a leaky ReLU whose slopes are drawn from [lower, upper) in training."""

from libc.math cimport isfinite, nextafter, nextafterf
from libc.stdint cimport uint64_t

from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, expect_at_least, expect_like, fail, is_kept, real, reals,
    shape_output_as,
)
from .elementwise cimport LEAKY_RELU, MULTIPLY, RRELU_FORWARD, FormulaOperands, run_formula

include "activation.pxi"


cdef extern from "numpy/random/bitgen.h" nogil:
    ctypedef struct bitgen_t:
        void* state
        uint64_t (*next_uint64)(void* state) noexcept nogil


cdef extern from "<sys/random.h>" nogil:
    int getentropy(void* buffer, size_t length)


cdef void expect_slopes(State* state, double lower, double upper, bint inplace) noexcept nogil:
    if not (isfinite(<real>lower) and isfinite(<real>(<real>upper - <real>lower))):
        fail(state, THNN_VALUE_ERROR, "lower and upper are %g and %g, expected a finite range",
             lower, upper)
    expect_at_least(state, "upper", upper, lower, " (lower)")
    if inplace:
        expect_at_least(state, "lower", lower, 0, " with inplace")


cdef void RReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* noise, double lower, double upper,
    bint train, bint inplace, bitgen_t* generator,
) noexcept nogil:
    expect_slopes(state, lower, upper, inplace)
    if is_kept(state, noise, train, "train=False"):
        shape_output_as(state, noise, input)
    if not train:
        activate(state, LEAKY_RELU, input, input, output, (lower + upper) / 2)
        return

    cdef FormulaOperands operands
    read_activation(state, &operands, input, input, output)
    if state.status or not input.count:
        return
    if generator:
        operands.seed[0] = generator.next_uint64(generator.state)
        operands.seed[1] = generator.next_uint64(generator.state)
    elif getentropy(&operands.seed[0], sizeof(operands.seed)):
        fail(state, THNN_VALUE_ERROR, "generator is required, since the system gives no entropy")
    operands.written[1], operands.a = reals(noise), <real>lower
    operands.b = (nextafterf(<float>upper, <float>lower) if sizeof(real) == 4
                  else nextafter(upper, lower))
    run_formula(state, RRELU_FORWARD, &operands, 1)


cdef void RReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* noise, double lower, double upper, bint train, bint inplace,
) noexcept nogil:
    expect_slopes(state, lower, upper, inplace)
    expect_like(state, noise, input)
    if not train or upper - lower <= 1e-6:
        activate(state, LEAKY_RELU, input, gradOutput, gradInput, (lower + upper) / 2)
    elif noise:
        activate(state, MULTIPLY, noise, gradOutput, gradInput)
    else:
        fail(state, THNN_VALUE_ERROR, "noise is missing, expected the forward pass's with train")
