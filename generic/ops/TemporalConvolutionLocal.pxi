"""The locally connected layer on sequences.

Its arguments are under [TemporalConvolutionLocal] in pyx/signatures.toml.
"""

from .calls cimport LocalCall
from .common cimport State

include "frames.pxi"
include "local_layer.pxi"


cdef void TemporalConvolutionLocal(State* state, const LocalCall* call) noexcept nogil:
    connect_locally(state, call, frames_of(state, call.input, call.featFirst),
                    "(oL, O, F, kW), not empty", planar=call.featFirst)
