"""Threshold: x above the threshold, and val elsewhere. ReLU is the case where both are 0.

Its arguments are under [Threshold] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_at_least
from .elementwise cimport THRESHOLD_BACKWARD, THRESHOLD_FORWARD

include "activation.pxi"


cdef void Threshold(State* state, const PointwiseCall* call) noexcept nogil:
    if call.inplace:
        expect_at_least(state, "threshold", call.threshold, call.val, " (val) with inplace")
    activate(state, call, THRESHOLD_FORWARD, THRESHOLD_BACKWARD, call.threshold, call.val)
