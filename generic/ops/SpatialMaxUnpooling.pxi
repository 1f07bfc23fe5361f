"""SpatialMaxUnpooling: puts each maximum back at its index.

Its arguments are under [SpatialMaxUnpooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"
include "unpooling.pxi"


cdef void SpatialMaxUnpooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    cdef Planes y = output_planes(state, call, &x, [1, call.outputH, call.outputW])
    expect_length(state, "owidth", call.outputW, y.size[2])
    expect_length(state, "oheight", call.outputH, y.size[1])
    unpool(state, call, &x, y.size)
