"""A transposed 2-D convolution.

Its arguments are under [SpatialFullConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void SpatialFullConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=2, kind=TRANSPOSED)
