"""A 2-D convolution between the planes that a table connects.

Its arguments are under [SpatialConvolutionMap] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_map.pxi"


cdef void SpatialConvolutionMap(State* state, const ConvCall* call) noexcept nogil:
    convolution_map(state, call, transposed=False)
