"""ELU: x above 0, and alpha * (exp(x) - 1) below.

Its arguments are under [ELU] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_at_least, expect_like
from .elementwise cimport ELU_BACKWARD, ELU_FORWARD

include "activation.pxi"


cdef void ELU(State* state, const PointwiseCall* call) noexcept nogil:
    if call.gradInput:
        expect_like(state, call.output, call.input)
        expect_at_least(state, "alpha", call.alpha, 0, "")
    activate(state, call, ELU_FORWARD, ELU_BACKWARD, call.alpha)
