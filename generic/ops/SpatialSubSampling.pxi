"""SpatialSubSampling: each window's sum, times its channel's weight, plus its bias.

Its arguments are under [SpatialSubSampling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"
include "subsampling.pxi"


cdef void SpatialSubSampling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    subsampling(state, call, &x, sliding_window(state, call, &x))
