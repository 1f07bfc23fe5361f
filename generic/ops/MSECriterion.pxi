"""MSECriterion: (x - target) ** 2.

Its arguments are under [MSECriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport MSE_LOSS

include "criterion.pxi"


cdef void MSECriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, MSE_LOSS)
