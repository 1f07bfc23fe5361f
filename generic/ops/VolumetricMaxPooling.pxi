"""VolumetricMaxPooling: the dilated case with dilation 1.

Its arguments are under [VolumetricMaxPooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport State

include "VolumetricDilatedMaxPooling.pxi"


cdef void VolumetricMaxPooling(State* state, const PoolCall* call) noexcept nogil:
    VolumetricDilatedMaxPooling(state, call)
