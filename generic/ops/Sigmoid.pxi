"""Sigmoid: 1 / (1 + exp(-x)).

Its arguments are under [Sigmoid] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport SIGMOID_BACKWARD, SIGMOID_FORWARD

include "activation.pxi"


cdef void Sigmoid(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, SIGMOID_FORWARD, SIGMOID_BACKWARD)
