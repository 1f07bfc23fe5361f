"""SoftMarginCriterion: log(1 + exp(-x * target)).

Its arguments are under [SoftMarginCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport SOFT_MARGIN_LOSS

include "criterion.pxi"


cdef void SoftMarginCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, SOFT_MARGIN_LOSS)
