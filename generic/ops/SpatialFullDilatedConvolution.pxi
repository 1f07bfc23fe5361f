"""A transposed, dilated 2-D convolution.

Its arguments are under [SpatialFullDilatedConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void SpatialFullDilatedConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=2, kind=TRANSPOSED)
