"""A 2-D convolution, whose weight may be flattened to a matrix.

Its arguments are under [SpatialConvolutionMM] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void SpatialConvolutionMM(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=2, kind=PLAIN_OR_FLAT)
