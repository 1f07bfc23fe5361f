"""A 3-D convolution, whose weight may be flattened to a matrix.

Its arguments are under [VolumetricConvolutionMM] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void VolumetricConvolutionMM(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=3, kind=PLAIN_OR_FLAT, pad_name="p")
