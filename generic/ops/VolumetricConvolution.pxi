"""A 3-D convolution.

Its arguments are under [VolumetricConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void VolumetricConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=3, kind=PLAIN, pad_name="p")
