"""DistKLDivCriterion: target * (log(target) - x), where the target is positive.

Its arguments are under [DistKLDivCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport KL_LOSS

include "criterion.pxi"


cdef void DistKLDivCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, KL_LOSS)
