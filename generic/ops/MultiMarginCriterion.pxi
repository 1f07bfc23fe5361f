"""MultiMarginCriterion: the hinge losses between a sample's class and the others.

Its arguments are under [MultiMarginCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .checks cimport expect_range
from .common cimport THNN_VALUE_ERROR, State, dims, expect_shape, fail
from .losses cimport Scores, divisor, margin_loss

include "class_criterion.pxi"
include "criterion.pxi"


cdef void MultiMarginCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    cdef Scores s = read_scores(state, call, spatial=False)
    shape_loss(state, call)
    expect_shape(state, call.target, dims(s.batch))
    if call.p != 1 and call.p != 2:
        fail(state, THNN_VALUE_ERROR, "p is %lld, expected 1 or 2", call.p)
    expect_range(state, call.target, 0, s.classes - 1, 0)
    if not state.status:
        s.scale = 1 / (s.classes * divisor(call.sizeAverage, s.batch))
        store_loss(state, call, margin_loss(state, s, call.margin, call.p == 2))
