"""MultiLabelMarginCriterion: the hinge losses between a sample's labels and its other classes.

Its arguments are under [MultiLabelMarginCriterion] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .checks cimport expect_range
from .common cimport State, dims, expect_shape
from .losses cimport Scores, divisor, multi_label_loss

include "class_criterion.pxi"
include "criterion.pxi"


cdef void MultiLabelMarginCriterion(State* state, const PointwiseCall* call) noexcept nogil:
    cdef Scores s = read_scores(state, call, spatial=False)
    shape_loss(state, call)
    expect_shape(state, call.target,
                 dims(s.classes) if call.input.ndim == 1 else dims(s.batch, s.classes))
    expect_range(state, call.target, -1, s.classes - 1, -1)
    if not state.status:
        s.scale = 1 / (s.classes * divisor(call.sizeAverage, s.batch))
        store_loss(state, call, multi_label_loss(state, s))
