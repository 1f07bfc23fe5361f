"""SoftMax: exp(x) divided by its sum across the channels.

Its arguments are under [SoftMax] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State

include "softmax_layer.pxi"


cdef void SoftMax(State* state, const PointwiseCall* call) noexcept nogil:
    softmax_layer(state, call, logarithm=False)
