"""Tanh: the hyperbolic tangent.

Its arguments are under [Tanh] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport TANH_BACKWARD, TANH_FORWARD

include "activation.pxi"


cdef void Tanh(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, TANH_FORWARD, TANH_BACKWARD)
