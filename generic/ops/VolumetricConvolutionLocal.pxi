"""The locally connected layer on volumes.

Its arguments are under [VolumetricConvolutionLocal] in pyx/signatures.toml.
"""

from .calls cimport LocalCall
from .common cimport State, planes_of

include "local_layer.pxi"


cdef void VolumetricConvolutionLocal(State* state, const LocalCall* call) noexcept nogil:
    connect_locally(state, call, planes_of(state, call.input, 3),
                    "(oT, oH, oW, O, I, kT, kH, kW) or (oT*oH*oW, O, I*kT*kH*kW), not empty")
