"""SpatialFractionalMaxPooling: max pooling over unevenly spaced windows.

Its arguments are under [SpatialFractionalMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of, told

include "fractional_pooling.pxi"
include "pooling_calls.pxi"


cdef void SpatialFractionalMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    cdef Planes y = output_planes(state, call, &x, [1, call.outputH, call.outputW])
    told(state, "outputW", call.outputW, y.size[2])
    told(state, "outputH", call.outputH, y.size[1])
    fractional_pooling(state, call, &x, y.size, [1, call.poolSizeH, call.poolSizeW], "THW")
