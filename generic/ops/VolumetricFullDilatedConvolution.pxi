"""A transposed, dilated 3-D convolution.

Its arguments are under [VolumetricFullDilatedConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport State

include "convolution_layer.pxi"


cdef void VolumetricFullDilatedConvolution(State* state, const ConvCall* call) noexcept nogil:
    convolution_layer(state, call, axes=3, kind=TRANSPOSED, pad_name="p")
