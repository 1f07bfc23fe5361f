"""A dilated 2-D convolution.

Its arguments are under [SpatialDilatedConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void SpatialDilatedConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=2, kind=PLAIN)
