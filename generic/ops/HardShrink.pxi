"""HardShrink: x where |x| is above lambda, and 0 elsewhere.

Its arguments are under [HardShrink] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport HARD_SHRINK

include "activation.pxi"


cdef void HardShrink(State* state, const PointwiseCall* call) noexcept nogil:
    activate(state, call, HARD_SHRINK, HARD_SHRINK, call.lambda_)
