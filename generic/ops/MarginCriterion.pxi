"""MarginCriterion: max(0, margin - x * target).

Its arguments are under [MarginCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport MARGIN_LOSS

include "criterion.pxi"


cdef void MarginCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, MARGIN_LOSS)
