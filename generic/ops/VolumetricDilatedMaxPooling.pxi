"""VolumetricDilatedMaxPooling: the maximum of each window, and its position.

Its arguments are under [VolumetricDilatedMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport Planes, State, planes_of

include "pooling_calls.pxi"


cdef void VolumetricDilatedMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 3)
    max_pooling(state, call, &x, sliding_window(state, call, &x, pad_name="p"))
