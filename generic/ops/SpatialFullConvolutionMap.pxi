"""A transposed 2-D convolution between the planes that a table connects.

Its arguments are under [SpatialFullConvolutionMap] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_map.pxi"


cdef void SpatialFullConvolutionMap(State* state, const ConvCall* call) noexcept nogil:
    convolution_map(state, call, transposed=True)
