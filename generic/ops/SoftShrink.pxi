"""SoftShrink: x moved toward 0 by lambda, and no further than 0.

Its arguments are under [SoftShrink] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_at_least
from .elementwise cimport HARD_SHRINK, SOFT_SHRINK

include "activation.pxi"


cdef void SoftShrink(State* state, const PointwiseCall* call) noexcept nogil:
    expect_at_least(state, "lambda_", call.lambda_, 0, "")
    activate(state, call, SOFT_SHRINK, HARD_SHRINK, call.lambda_)
