"""The hinge losses between a sample's labels and its other classes."""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport State, idx, real, round_up, scratch, threads_for
from .losses cimport LossTotals, Scores

include "loss_sums.pxi"


cdef struct HingeJob:
    const LossKernels* kernels
    Scores scores
    Hinges hinges  # what the samples share
    real* listed  # for each worker, a row of zeros in which to mark a sample's labels


cdef inline HingeJob hinge_job(int isa, Scores s, real margin, bint squared) noexcept nogil:
    cdef Hinges hinges = Hinges(x=NULL, listed=NULL, length=s.classes, skipped=-1, label=0,
                                margin=margin, squared=squared)
    return HingeJob(kernels=loss_kernels(isa), scores=s, hinges=hinges, listed=NULL)


# The terms of one sample and label, as the items of a LossTask.
cdef struct HingeTerms:
    const LossKernels* kernels
    const Hinges* hinges


cdef LossTotals hinges_task(const void* terms, idx first, idx stop, int _) noexcept nogil:
    cdef const HingeTerms* job = <const HingeTerms*>terms
    cdef Hinges some = job.hinges[0]
    some.x += first
    some.listed += first if some.listed else 0
    some.length, some.skipped = stop - first, some.skipped - first
    return LossTotals(job.kernels.sum_hinges(&some), 0)


cdef inline long double wide_hinge(const Hinges* hinges, idx j) noexcept nogil:
    cdef long double z = <long double>hinges.x[j] - hinges.label + hinges.margin
    return 0 if z < 0 or j == hinges.skipped else z


cdef long double wide_hinge_term(const void* terms, idx j) noexcept nogil:
    cdef const Hinges* hinges = (<const HingeTerms*>terms).hinges
    cdef long double z = wide_hinge(hinges, j)
    return z * z if hinges.squared else z


cdef void repair_squared_hinges(const Hinges* hinges, real* gradient, double scale) noexcept nogil:
    """A sample's gradient, for slopes that overflow before they are scaled."""
    cdef long double total = 0, slope
    cdef idx j
    for j in range(hinges.length):
        slope = 2 * wide_hinge(hinges, j) * scale
        gradient[j] = slope
        total += slope
    gradient[hinges.skipped] = -total


cdef inline double hinge_loss(
    const HingeJob* job, const Hinges* hinges, double scale
) noexcept nogil:
    cdef HingeTerms terms = HingeTerms(job.kernels, hinges)
    return finite_loss(scale * job.kernels.sum_hinges(hinges), hinges_task, wide_hinge_term,
                       &terms, hinges.length, scale)


cdef LossTotals label_task(const void* context, idx first, idx stop, int _) noexcept nogil:
    cdef const HingeJob* job = <const HingeJob*>context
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
                repair_squared_hinges(&hinges, gradient, scale)
        else:
            loss += hinge_loss(job, &hinges, scale)
    return LossTotals(loss, 0)


cdef double margin_loss(State* state, Scores scores, double margin, bint squared) noexcept nogil:
    cdef HingeJob job = hinge_job(state.isa, scores, margin, squared)
    return sum_losses(state, label_task, &job, scores.batch,
                      30 + scores.classes * sizeof(real) / 8.0).loss


cdef inline idx listed_pitch(const Scores* s) noexcept nogil:
    """Keeps the workers' rows on separate cache lines."""
    return round_up(s.classes, 32)


cdef LossTotals labels_task(const void* context, idx first, idx stop, int worker) noexcept nogil:
    """A gradient is kept in whole numbers, which add up exactly, until a sample's last label."""
    cdef const HingeJob* job = <const HingeJob*>context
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
    return LossTotals(loss, 0)


cdef double multi_label_loss(State* state, Scores scores) noexcept nogil:
    cdef HingeJob job = hinge_job(state.isa, scores, 1, False)
    cdef double cycles = 100 + scores.classes * sizeof(real) / 2.0
    cdef idx workers = min(scores.batch, threads_for(state, scores.batch * cycles))
    job.listed = <real*>scratch(state, workers * listed_pitch(&scores), sizeof(real))
    if not job.listed:
        return 0
    memset(job.listed, 0, workers * listed_pitch(&scores) * sizeof(real))
    return sum_losses(state, labels_task, &job, scores.batch, cycles).loss
