"""L1Cost: the sum of |x|.

Its arguments are under [L1Cost] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport L1_LOSS

include "criterion.pxi"


cdef void L1Cost(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, L1_LOSS)
