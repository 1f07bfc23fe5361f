"""Sqrt: sqrt(x + eps).

Its arguments are under [Sqrt] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_like
from .elementwise cimport SQRT_BACKWARD, SQRT_FORWARD

include "activation.pxi"


cdef void Sqrt(State* state, const PointwiseCall* call) noexcept nogil:
    if call.gradInput:
        expect_like(state, call.output, call.input)
    activate(state, call, SQRT_FORWARD, SQRT_BACKWARD, call.eps)
