"""MultiMarginCriterion: the hinge losses between a sample's class and the others."""

from .checks cimport expect_range
from .common cimport THNN_VALUE_ERROR, State, Tensor, dims, expect_shape, fail, idx, reals
from .losses cimport Scores, divisor, margin_loss

include "class_criterion.pxi"


cdef void multi_margin(
    State* state, const Tensor* input, const Tensor* target, Tensor* result, bint average, idx p,
    const Tensor* weights, double margin, bint backward,
) noexcept nogil:
    cdef Scores s = read_scores(state, input, target, weights, False)
    shape_result(state, &s, result, input, backward)
    expect_shape(state, target, dims(s.batch))
    if p != 1 and p != 2:
        fail(state, THNN_VALUE_ERROR, "p is %lld, expected 1 or 2", p)
    expect_range(state, target, 0, s.classes - 1, 0)
    if state.status:
        return
    s.scale = 1 / (s.classes * divisor(average, s.batch))
    cdef double loss = margin_loss(state, s, margin, p == 2)
    if not backward:
        reals(result)[0] = loss


cdef void MultiMarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    idx p, const Tensor* weights, double margin,
) noexcept nogil:
    multi_margin(state, input, target, output, sizeAverage, p, weights, margin, False)


cdef void MultiMarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    idx p, const Tensor* weights, double margin,
) noexcept nogil:
    multi_margin(state, input, target, gradInput, sizeAverage, p, weights, margin, True)
