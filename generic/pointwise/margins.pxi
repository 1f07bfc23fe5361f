"""The hinge losses between a sample's labels and its other classes."""

from libc.math cimport INFINITY
from libc.string cimport memset

from .checks cimport expect_range
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, expect_shape, fail, idx, real, reals, round_up, scratch,
    shape_output, shape_output_as, threads_for,
)

include "losses.pxi"
include "scores.pxi"
include "sweep.pxi"


cdef struct Margins:
    const LossKernels* kernels
    Scores scores
    Hinges hinges  # what the samples share
    real* listed  # for each worker, a row of zeros in which to mark a sample's labels


cdef Margins read_margins(
    State* state, const Tensor* input, const Tensor* target, const Tensor* weights, Tensor* result,
    bint backward, bint sizeAverage,
) noexcept nogil:
    cdef Scores s = read_scores(state, input, target, weights, False)
    if backward:
        shape_output_as(state, result, input)
        s.gradient = reals(result)
    else:
        shape_output(state, result, dims(1))
    s.scale = 1 / (s.classes * divisor(sizeAverage, s.batch))
    cdef Hinges hinges = Hinges(x=NULL, listed=NULL, length=s.classes, skipped=-1, label=0,
                                margin=1, squared=False)
    return Margins(kernels=loss_kernels(state.isa), scores=s, hinges=hinges, listed=NULL)


# The terms of one sample and label, as the items of a Block.
cdef struct HingeTerms:
    const LossKernels* kernels
    const Hinges* hinges


cdef Totals hinges_block(const void* terms, idx first, idx stop, int _worker) noexcept nogil:
    cdef const HingeTerms* job = <const HingeTerms*>terms
    cdef Hinges some = job.hinges[0]
    some.x += first
    some.listed += first if some.listed else 0
    some.length, some.skipped = stop - first, some.skipped - first
    return Totals(job.kernels.sum_hinges(&some), 0)


cdef inline long double wide_hinge(const Hinges* hinges, idx j) noexcept nogil:
    cdef long double z = <long double>hinges.x[j] - hinges.label + hinges.margin
    return 0 if z < 0 or j == hinges.skipped else z


cdef long double wide_hinge_term(const void* terms, idx j) noexcept nogil:
    cdef const Hinges* hinges = (<const HingeTerms*>terms).hinges
    cdef long double z = wide_hinge(hinges, j)
    return z * z if hinges.squared else z


cdef void redo_squared_hinges(const Hinges* hinges, real* gradient, double scale) noexcept nogil:
    """A sample's gradient, for slopes that overflow before they are scaled."""
    cdef long double total = 0, slope
    cdef idx j
    for j in range(hinges.length):
        slope = 2 * wide_hinge(hinges, j) * scale
        gradient[j] = slope
        total += slope
    gradient[hinges.skipped] = -total


cdef inline double hinge_loss(
    const Margins* job, const Hinges* hinges, double scale
) noexcept nogil:
    cdef HingeTerms terms = HingeTerms(job.kernels, hinges)
    return without_overflow(scale * job.kernels.sum_hinges(hinges), hinges_block, wide_hinge_term,
                            &terms, hinges.length, scale)


cdef Totals one_label_block(const void* margins, idx first, idx stop, int _worker) noexcept nogil:
    cdef const Margins* job = <const Margins*>margins
    cdef const Scores* s = &job.scores
    cdef Hinges hinges = job.hinges
    cdef double loss = 0, scale, slopes
    cdef real* gradient
    cdef idx n, t
    for n in range(first, stop):
        t = hinges.skipped = s.target[n]
        hinges.x = s.x + n * s.classes
        hinges.label = hinges.x[t]
        scale = s.scale * (s.weights[t] if s.weights else 1)
        if s.gradient:
            gradient = s.gradient + n * s.classes
            slopes = job.kernels.differentiate_hinges(&hinges, gradient, False, scale)
            gradient[t] = -scale * slopes
            if slopes == INFINITY:
                redo_squared_hinges(&hinges, gradient, scale)
        else:
            loss += hinge_loss(job, &hinges, scale)
    return Totals(loss, 0)


cdef void multi_margin(
    State* state, const Tensor* input, const Tensor* target, Tensor* result, bint sizeAverage,
    idx p, const Tensor* weights, double margin, bint backward,
) noexcept nogil:
    cdef Margins job = read_margins(state, input, target, weights, result, backward, sizeAverage)
    expect_shape(state, target, dims(job.scores.batch))
    if p != 1 and p != 2:
        fail(state, THNN_VALUE_ERROR, "p is %lld, expected 1 or 2", p)
    expect_range(state, target, 0, job.scores.classes - 1, 0)
    if state.status:
        return
    job.hinges.margin, job.hinges.squared = margin, p == 2
    cdef Totals totals = sweep(state, one_label_block, &job, job.scores.batch,
                               30 + job.scores.classes * sizeof(real) / 8.0)
    if not backward:
        reals(result)[0] = totals.loss


cdef inline idx listed_pitch(const Scores* s) noexcept nogil:
    return round_up(s.classes, 32)


cdef Totals many_labels_block(const void* margins, idx first, idx stop, int worker) noexcept nogil:
    """A gradient is kept in whole numbers, which add up exactly, until a sample's last label."""
    cdef const Margins* job = <const Margins*>margins
    cdef const Scores* s = &job.scores
    cdef Hinges hinges = job.hinges
    cdef real* listed = job.listed + worker * listed_pitch(s)
    cdef const idx* labels
    cdef real* gradient
    cdef double loss = 0, scale, slopes
    cdef idx n, count, i
    hinges.listed = listed
    for n in range(first, stop):
        labels, hinges.x, count = s.target + n * s.classes, s.x + n * s.classes, 0
        while count < s.classes and labels[count] >= 0:
            listed[labels[count]] = 1
            count += 1
        if s.gradient and not count:
            memset(s.gradient + n * s.classes, 0, s.classes * sizeof(real))
        for i in range(count):
            hinges.label = hinges.x[labels[i]]
            if s.gradient:
                gradient, scale = s.gradient + n * s.classes, s.scale if i == count - 1 else 1
                slopes = job.kernels.differentiate_hinges(&hinges, gradient, i > 0, scale)
                gradient[labels[i]] -= scale * slopes
            else:
                loss += hinge_loss(job, &hinges, s.scale)
        for i in range(count):
            listed[labels[i]] = 0
    return Totals(loss, 0)


cdef void multi_label_margin(
    State* state, const Tensor* input, const Tensor* target, Tensor* result, bint sizeAverage,
    bint backward,
) noexcept nogil:
    cdef Margins job = read_margins(state, input, target, NULL, result, backward, sizeAverage)
    cdef idx batch = job.scores.batch, classes = job.scores.classes
    expect_shape(state, target, dims(classes) if input.ndim == 1 else dims(batch, classes))
    expect_range(state, target, -1, classes - 1, -1)
    cdef double cycles = 100 + classes * sizeof(real) / 2.0
    cdef idx room = min(batch, threads_for(state, batch * cycles)) * listed_pitch(&job.scores)
    job.listed = <real*>scratch(state, room, sizeof(real))
    if state.status:
        return
    memset(job.listed, 0, room * sizeof(real))
    cdef Totals totals = sweep(state, many_labels_block, &job, batch, cycles)
    if not backward:
        reals(result)[0] = totals.loss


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
