"""Abs: |x|.

Its arguments are under [Abs] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport ABS_BACKWARD, ABS_FORWARD

include "activation.pxi"


cdef void Abs(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, ABS_FORWARD, ABS_BACKWARD)
