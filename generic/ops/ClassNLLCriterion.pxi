"""ClassNLLCriterion: the negative log-likelihood of each sample's class.

Its arguments are under [ClassNLLCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State

include "class_criterion.pxi"


cdef void ClassNLLCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    likelihood(state, call, spatial=False)
