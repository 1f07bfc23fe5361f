"""LogSoftMax: x less the logarithm of the sum of exp(x) across the channels.

Its arguments are under [LogSoftMax] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State

include "softmax_layer.pxi"


cdef void LogSoftMax(State* state, const PointwiseCall* call) noexcept nogil:
    softmax_layer(state, call, logarithm=True)
