"""SpatialAdaptiveMaxPooling: max pooling to a given size.

Its arguments are under [SpatialAdaptiveMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, Window, planes_of
from .pooling cimport ADD_AT_OFFSETS, to_window_offsets

include "pooling_calls.pxi"


cdef void SpatialAdaptiveMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    cdef Window window = adaptive_window(state, call, &x)
    max_pooling(state, call, &x, window, ADD_AT_OFFSETS)
    if call.with_indices:
        to_window_offsets(state, &window, call.indices)
