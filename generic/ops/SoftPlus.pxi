"""SoftPlus: log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold.

Its arguments are under [SoftPlus] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_like
from .elementwise cimport SOFTPLUS_BACKWARD, SOFTPLUS_FORWARD

include "activation.pxi"


# Above this, softplus(x) is x to the last bit. As a threshold, it keeps beta * x from overflowing.
cdef double LINEAR_SOFTPLUS = 100


cdef void SoftPlus(State* state, const PointwiseCall* call) noexcept nogil:
    """The gradient is found from the input, so the output that comes with it is only checked."""
    if call.gradInput:
        expect_like(state, call.output, call.input)
    apply_formula(state, SOFTPLUS_BACKWARD if call.gradInput else SOFTPLUS_FORWARD, call.input,
                  call.gradOutput or call.input, call.gradInput or call.output, call.beta,
                  min(call.threshold, LINEAR_SOFTPLUS))
