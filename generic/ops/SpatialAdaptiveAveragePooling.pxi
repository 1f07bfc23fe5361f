"""SpatialAdaptiveAveragePooling: average pooling to a given size.

Its arguments are under [SpatialAdaptiveAveragePooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"


cdef void SpatialAdaptiveAveragePooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    average_pooling(state, call, &x, adaptive_window(state, call, &x))
