"""SpatialClassNLLCriterion: the negative log-likelihood of each pixel's class.

Its arguments are under [SpatialClassNLLCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State

include "class_criterion.pxi"


cdef void SpatialClassNLLCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    likelihood(state, call, spatial=True)
