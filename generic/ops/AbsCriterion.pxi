"""AbsCriterion: |x - target|.

Its arguments are under [AbsCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .losses cimport ABS_LOSS

include "criterion.pxi"


cdef void AbsCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    criterion(state, call, ABS_LOSS)
