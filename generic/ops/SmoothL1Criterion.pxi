"""SmoothL1Criterion: Huber's loss of x - target, quadratic up to 1 and linear beyond.

Its arguments are under [SmoothL1Criterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport SMOOTH_L1_LOSS

include "criterion.pxi"


cdef void SmoothL1Criterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, SMOOTH_L1_LOSS)
