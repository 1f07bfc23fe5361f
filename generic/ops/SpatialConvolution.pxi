"""A 2-D convolution without padding, forward only.

Its arguments are under [SpatialConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void SpatialConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=2, kind=PLAIN)
