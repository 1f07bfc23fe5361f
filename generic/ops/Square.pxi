"""Square: x * x.

Its arguments are under [Square] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport SQUARE_BACKWARD, SQUARE_FORWARD

include "activation.pxi"


cdef void Square(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, SQUARE_FORWARD, SQUARE_BACKWARD)
