"""HardTanh: x clipped to [min_val, max_val].

Its arguments are under [HardTanh] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_at_least
from .elementwise cimport CLIP_BACKWARD, CLIP_FORWARD

include "activation.pxi"


cdef void HardTanh(State* state, const PointwiseCall* call) noexcept nogil:
    expect_at_least(state, "max_val", call.max_val, call.min_val, " (min_val)")
    activate(state, call, CLIP_FORWARD, CLIP_BACKWARD, call.min_val, call.max_val)
