"""RReLU: a leaky ReLU whose slopes are drawn from [lower, upper) in training.

Its arguments are under [RReLU] in pyx/signatures.toml.
"""

from libc.math cimport isfinite, nextafter, nextafterf
from libc.stdint cimport uint64_t

from .calls cimport PointwiseCall
from .common cimport (
    THNN_VALUE_ERROR, State, expect_at_least, expect_like, fail, is_kept, real, reals,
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


cdef double mean_slope(State* state, const PointwiseCall* call) noexcept nogil:
    """Checks the range of the slopes, and returns its middle."""
    cdef double lower = call.lower, upper = call.upper
    if not (isfinite(<real>lower) and isfinite(<real>(<real>upper - <real>lower))):
        fail(state, THNN_VALUE_ERROR, "lower and upper are %g and %g, expected a finite range",
             lower, upper)
    expect_at_least(state, "upper", upper, lower, " (lower)")
    if call.inplace:
        expect_at_least(state, "lower", lower, 0, " with inplace")
    return (lower + upper) / 2


cdef void RReLU_updateOutput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef double slope = mean_slope(state, call)
    if is_kept(state, call.noise, call.train, "train=False"):
        shape_output_as(state, call.noise, call.input)
    if not call.train:
        activate(state, call, LEAKY_RELU, LEAKY_RELU, slope)
        return

    cdef FormulaOperands operands
    cdef bitgen_t* generator = <bitgen_t*>call.generator
    read_activation(state, &operands, call.input, call.input, call.output)
    if state.status or not call.input.count:
        return
    if generator:
        operands.seed[0] = generator.next_uint64(generator.state)
        operands.seed[1] = generator.next_uint64(generator.state)
    elif getentropy(&operands.seed[0], sizeof(operands.seed)):
        fail(state, THNN_VALUE_ERROR, "generator is required, since the system gives no entropy")
    operands.written[1], operands.a = reals(call.noise), <real>call.lower
    operands.b = (nextafterf(<float>call.upper, <float>call.lower) if sizeof(real) == 4
                  else nextafter(call.upper, call.lower))
    run_formula(state, RRELU_FORWARD, &operands, 1)


cdef void RReLU_updateGradInput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef double slope = mean_slope(state, call)
    expect_like(state, call.noise, call.input)
    if not call.train or call.upper - call.lower <= 1e-6:
        activate(state, call, LEAKY_RELU, LEAKY_RELU, slope)
    elif call.noise:
        apply_formula(state, MULTIPLY, call.noise, call.gradOutput, call.gradInput, 0, 0)
    else:
        fail(state, THNN_VALUE_ERROR, "noise is missing, expected the forward pass's with train")
