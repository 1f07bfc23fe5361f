"""TemporalMaxPooling: each feature's maximum over a window of frames.

Its arguments are under [TemporalMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State
from .pooling cimport ADD_AT_TAPS

include "frames.pxi"
include "pooling_calls.pxi"


cdef void TemporalMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = frames_of(state, call.input)
    max_pooling(state, call, &x, sliding_window(state, call, &x), ADD_AT_TAPS)
