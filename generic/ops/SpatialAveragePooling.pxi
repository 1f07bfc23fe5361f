"""SpatialAveragePooling: the mean of each window.

Its arguments are under [SpatialAveragePooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"


cdef void SpatialAveragePooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    average_pooling(state, call, &x, sliding_window(state, call, &x))
