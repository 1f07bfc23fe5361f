"""LogSigmoid: -log(1 + exp(-x)).

Its arguments are under [LogSigmoid] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport LOG_SIGMOID_BACKWARD, LOG_SIGMOID_FORWARD

include "activation.pxi"


cdef void LogSigmoid(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, LOG_SIGMOID_FORWARD, LOG_SIGMOID_BACKWARD)
