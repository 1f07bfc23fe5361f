"""VolumetricFractionalMaxPooling: max pooling over unevenly spaced windows.

Its arguments are under [VolumetricFractionalMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of, told

include "fractional_pooling.pxi"
include "pooling_calls.pxi"


cdef void VolumetricFractionalMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 3)
    cdef Planes y = output_planes(state, call, &x, [call.outputH, call.outputW, call.outputT])
    told(state, "outputT", call.outputT, y.size[2])
    told(state, "outputW", call.outputW, y.size[1])
    told(state, "outputH", call.outputH, y.size[0])
    fractional_pooling(state, call, &x, y.size, [call.poolSizeH, call.poolSizeW, call.poolSizeT],
                       "HWT")
