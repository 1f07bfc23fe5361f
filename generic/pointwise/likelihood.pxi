"""The negative log-likelihood of each sample's class. In the spatial form a pixel is a sample."""

from libc.string cimport memset

from .checks cimport expect_range
from .common cimport (
    THNN_AUTO, State, Tensor, dims, expect_shape, idx, real, reals, round_up, shape_output,
    shape_output_as,
)

include "scores.pxi"
include "sweep.pxi"


cdef struct Likelihood:
    Scores scores
    idx ignored  # THNN_AUTO for none
    bint* astray  # set on meeting a target that is no class


cdef Likelihood read_likelihood(
    State* state, const Tensor* input, const Tensor* target, const Tensor* weights, bint spatial,
    idx ignore_index,
) noexcept nogil:
    cdef Scores scores = read_scores(state, input, target, weights, spatial)
    if spatial and not state.status:
        expect_shape(state, target, dims(scores.batch, input.size[2], input.size[3]))
    else:
        expect_shape(state, target, dims(scores.batch))
    return Likelihood(scores=scores, ignored=ignore_index, astray=NULL)


cdef void expect_classes(State* state, const Likelihood* job, const Tensor* target) noexcept nogil:
    cdef idx exempt = 0 if job.ignored == THNN_AUTO else job.ignored
    expect_range(state, target, 0, job.scores.classes - 1, exempt)


cdef inline void add_run(
    Totals* totals, const Likelihood* job, const real* x, idx step, idx first, idx stop
) noexcept nogil:
    """Adds samples [first, stop), whose scores start `step` apart from x on."""
    cdef const Scores* s = &job.scores
    cdef double loss = 0, weight = 0
    cdef idx k, t, counted = 0
    for k in range(first, stop):
        t = s.target[k]
        if t == job.ignored and t != THNN_AUTO:
            pass
        elif <size_t>t >= <size_t>s.classes:
            job.astray[0] = True
        elif s.weights:
            loss -= <double>s.weights[t] * x[t * s.plane]
            weight += s.weights[t]
        else:
            loss -= x[t * s.plane]
            counted += 1
        x += step
    add_totals(totals, Totals(loss, weight + counted))


cdef inline idx scores_offset(const Scores* s, idx k) noexcept nogil:
    return k // s.plane * s.classes * s.plane + k % s.plane


cdef inline idx run_stop(const Scores* s, idx first, idx stop) noexcept nogil:
    """Where the samples from `first` on stop being evenly spaced."""
    return stop if s.plane == 1 else min(stop, round_up(first + 1, s.plane))


cdef inline idx run_step(const Scores* s) noexcept nogil:
    return s.classes if s.plane == 1 else 1


cdef Totals likelihood_block(
    const void* likelihood, idx first, idx stop, int _worker
) noexcept nogil:
    cdef const Likelihood* job = <const Likelihood*>likelihood
    cdef const Scores* s = &job.scores
    cdef Totals totals = Totals(0, 0)
    cdef idx end
    while first < stop:
        end = run_stop(s, first, stop)
        add_run(&totals, job, s.x + scores_offset(s, first), run_step(s), first, end)
        first = end
    return totals


cdef long double wide_likelihood(const void* likelihood, idx k) noexcept nogil:
    cdef const Scores* s = &(<const Likelihood*>likelihood).scores
    cdef long double score = s.x[scores_offset(s, k) + s.target[k] * s.plane]
    return -score * (s.weights[s.target[k]] if s.weights else 1)


cdef Totals likelihood_gradient_block(
    const void* likelihood, idx first, idx stop, int _worker
) noexcept nogil:
    cdef const Likelihood* job = <const Likelihood*>likelihood
    cdef Scores s = job.scores
    cdef idx step = run_step(&s), ignored = job.ignored, end, c, k, t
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
            if t != ignored:
                gradient[t * s.plane] = scale * s.weights[t] if s.weights else scale
            gradient += step
        first = end
    return Totals(0, 0)


cdef void likelihood_output(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights, Tensor* total_weight, idx ignore_index, bint spatial,
) noexcept nogil:
    cdef Likelihood job = read_likelihood(state, input, target, weights, spatial, ignore_index)
    shape_output(state, output, dims(1))
    shape_output(state, total_weight, dims(1))
    if state.status:
        return
    cdef bint astray = False
    job.astray = &astray
    cdef Totals totals = sweep(state, likelihood_block, &job, target.count, 6)
    cdef double weight = divisor(sizeAverage, totals.weight)
    if astray:
        expect_classes(state, &job, target)
    if not state.status:
        reals(output)[0] = without_overflow(totals.loss / weight, likelihood_block,
                                            wide_likelihood, &job, target.count, 1 / weight)
        reals(total_weight)[0] = totals.weight


cdef void likelihood_gradient(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights, const Tensor* total_weight, idx ignore_index, bint spatial,
) noexcept nogil:
    cdef Likelihood job = read_likelihood(state, input, target, weights, spatial, ignore_index)
    expect_shape(state, total_weight, dims(1))
    shape_output_as(state, gradInput, input)
    expect_classes(state, &job, target)
    if state.status:
        return
    cdef double total = reals(total_weight)[0]
    job.scores.gradient = reals(gradInput)
    job.scores.scale = 0 if total <= 0 else 1 / divisor(sizeAverage, total)
    sweep(state, likelihood_gradient_block, &job, target.count,
          3 + job.scores.classes * sizeof(real) / 12.0)


cdef void ClassNLLCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights, Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood_output(state, input, target, output, sizeAverage, weights, total_weight,
                      ignore_index, False)


cdef void ClassNLLCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights, const Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood_gradient(state, input, target, gradInput, sizeAverage, weights, total_weight,
                        ignore_index, False)


cdef void SpatialClassNLLCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights, Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood_output(state, input, target, output, sizeAverage, weights, total_weight,
                      ignore_index, True)


cdef void SpatialClassNLLCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights, const Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood_gradient(state, input, target, gradInput, sizeAverage, weights, total_weight,
                        ignore_index, True)
