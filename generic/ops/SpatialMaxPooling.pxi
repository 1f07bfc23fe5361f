"""SpatialMaxPooling: the dilated case with dilation 1.

Its arguments are under [SpatialMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport State

include "SpatialDilatedMaxPooling.pxi"


cdef void SpatialMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    SpatialDilatedMaxPooling(state, call)
