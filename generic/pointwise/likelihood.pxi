"""The negative log-likelihood of each sample's class. In the spatial form a pixel is a sample."""

from libc.string cimport memset

from .common cimport THNN_AUTO, State, idx, real, round_up
from .losses cimport LossTotals, Scores, divisor

include "loss_sums.pxi"


cdef inline void add_run(
    LossTotals* totals, Scores* s, const real* x, idx step, idx first, idx stop
) noexcept nogil:
    """Adds samples [first, stop), whose scores start `step` apart from x on."""
    cdef double loss = 0, weight = 0
    cdef idx k, t, counted = 0
    for k in range(first, stop):
        t = s.target[k]
        if t == s.ignored and t != THNN_AUTO:
            pass
        elif <size_t>t >= <size_t>s.classes:
            s.invalid = True
        elif s.weights:
            loss -= <double>s.weights[t] * x[t * s.plane]
            weight += s.weights[t]
        else:
            loss -= x[t * s.plane]
            counted += 1
        x += step
    add_totals(totals, LossTotals(loss, weight + counted))


cdef inline idx scores_offset(const Scores* s, idx k) noexcept nogil:
    return k // s.plane * s.classes * s.plane + k % s.plane


cdef inline idx run_stop(const Scores* s, idx first, idx stop) noexcept nogil:
    """Where the samples from `first` on stop being evenly spaced."""
    return stop if s.plane == 1 else min(stop, round_up(first + 1, s.plane))


cdef inline idx run_step(const Scores* s) noexcept nogil:
    return s.classes if s.plane == 1 else 1


cdef LossTotals sum_likelihoods(const void* scores, idx first, idx stop, int _) noexcept nogil:
    cdef Scores* s = <Scores*>scores
    cdef LossTotals totals = LossTotals(0, 0)
    cdef idx end
    while first < stop:
        end = run_stop(s, first, stop)
        add_run(&totals, s, s.x + scores_offset(s, first), run_step(s), first, end)
        first = end
    return totals


cdef long double wide_likelihood(const void* scores, idx k) noexcept nogil:
    cdef const Scores* s = <const Scores*>scores
    cdef long double score = s.x[scores_offset(s, k) + s.target[k] * s.plane]
    return -score * (s.weights[s.target[k]] if s.weights else 1)


cdef LossTotals derive_likelihoods(const void* scores, idx first, idx stop, int _) noexcept nogil:
    cdef Scores s = (<const Scores*>scores)[0]
    cdef idx step = run_step(&s), end, c, k, t
    cdef real scale = -s.scale
    cdef real* gradient
    while first < stop:
        end = run_stop(&s, first, stop)
        gradient = s.gradient + scores_offset(&s, first)
        if s.plane == 1 or end - first == s.plane:
            memset(gradient, 0, (end - first) * s.classes * sizeof(real))
        else:
            for c in range(s.classes):
                memset(gradient + c * s.plane, 0, (end - first) * sizeof(real))
        for k in range(first, end if scale else first):
            t = s.target[k]
            if t != s.ignored:
                gradient[t * s.plane] = scale * s.weights[t] if s.weights else scale
            gradient += step
        first = end
    return LossTotals(0, 0)


cdef LossTotals likelihood_loss(State* state, Scores* scores, bint average) noexcept nogil:
    cdef idx count = scores.batch * scores.plane
    if scores.gradient:
        return sum_losses(state, derive_likelihoods, scores, count,
                          3 + scores.classes * sizeof(real) / 12.0)
    cdef LossTotals totals = sum_losses(state, sum_likelihoods, scores, count, 6)
    cdef double weight = divisor(average, totals.weight)
    if not scores.invalid:
        totals.loss = finite_loss(totals.loss / weight, sum_likelihoods, wide_likelihood, scores,
                                  count, 1 / weight)
    return totals
