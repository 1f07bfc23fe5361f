"""SpatialConvolutionLocal: a convolution in which every output position has its own filters.

Its arguments are under [SpatialConvolutionLocal] in pyx/signatures.toml.
"""

from .calls cimport LocalCall
from .common cimport State, planes_of

include "local_layer.pxi"


cdef void SpatialConvolutionLocal(State* state, const LocalCall* call) noexcept nogil:
    connect_locally(state, call, planes_of(state, call.input, 2),
                    "(oH, oW, O, I, kH, kW) or (oH*oW, O, I*kH*kW), not empty")
