"""MultiLabelMarginCriterion: the hinge losses between a sample's labels and its other classes."""

from .checks cimport expect_range
from .common cimport State, Tensor, dims, expect_shape, reals
from .losses cimport Scores, divisor, multi_label_loss

include "class_criterion.pxi"


cdef void multi_label_margin(
    State* state, const Tensor* input, const Tensor* target, Tensor* result, bint average,
    bint backward,
) noexcept nogil:
    cdef Scores s = read_scores(state, input, target, NULL, False)
    shape_result(state, &s, result, input, backward)
    expect_shape(state, target, dims(s.classes) if input.ndim == 1 else dims(s.batch, s.classes))
    expect_range(state, target, -1, s.classes - 1, -1)
    if state.status:
        return
    s.scale = 1 / (s.classes * divisor(average, s.batch))
    cdef double loss = multi_label_loss(state, s)
    if not backward and not state.status:
        reals(result)[0] = loss


cdef void MultiLabelMarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output,
    const Tensor* _isTarget, bint sizeAverage,
) noexcept nogil:
    multi_label_margin(state, input, target, output, sizeAverage, False)


cdef void MultiLabelMarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput,
    const Tensor* _isTarget, bint sizeAverage,
) noexcept nogil:
    multi_label_margin(state, input, target, gradInput, sizeAverage, True)
