"""BCECriterion: the binary cross-entropy of probabilities.

Its arguments are under [BCECriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport BCE_LOSS

include "criterion.pxi"


cdef void BCECriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, BCE_LOSS)
