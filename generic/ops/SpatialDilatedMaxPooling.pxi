"""SpatialDilatedMaxPooling: the maximum of each window, and its position.

Its arguments are under [SpatialDilatedMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"


cdef void SpatialDilatedMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    max_pooling(state, call, &x, sliding_window(state, call, &x))
