"""The criteria with one term for each element. include/pointwise/losses.c has their formulas."""

from libc.math cimport NAN, fabsl, isfinite, log1pl, logl

from .common cimport State, idx, real
from .losses cimport (
    ABS_LOSS, BCE_LOSS, KL_LOSS, MARGIN_LOSS, MSE_LOSS, SMOOTH_L1_LOSS, SOFT_MARGIN_LOSS,
    LossOperands, LossTotals, PointwiseLoss, divisor,
)
from .overflow cimport overflowed, start_watch

include "loss_sums.pxi"


cdef struct PointwiseJob:
    const LossKernels* kernels
    PointwiseLoss loss
    LossOperands operands


cdef LossTotals sum_terms(const void* context, idx first, idx stop, int _worker) noexcept nogil:
    cdef const PointwiseJob* job = <const PointwiseJob*>context
    return LossTotals(job.kernels.sum[<int>job.loss](&job.operands, first, stop), 0)


cdef LossTotals derive_terms(const void* context, idx first, idx stop, int _worker) noexcept nogil:
    cdef const PointwiseJob* job = <const PointwiseJob*>context
    job.kernels.differentiate[<int>job.loss](&job.operands, first, stop)
    return LossTotals(0, 0)


cdef inline real weight_of(const PointwiseJob* job, idx i) noexcept nogil:
    return job.operands.weights[i] if job.operands.weights else 1


cdef long double wide_term(const void* context, idx i) noexcept nogil:
    cdef const PointwiseJob* job = <const PointwiseJob*>context
    cdef long double x = job.operands.x[i], t = job.operands.target[i]
    if job.loss == ABS_LOSS or job.loss == SMOOTH_L1_LOSS:
        return fabsl(x - t)
    if job.loss == MSE_LOSS:
        return (x - t) * (x - t)
    if job.loss == KL_LOSS:
        return t * (logl(t) - x)
    if job.loss == MARGIN_LOSS or job.loss == SOFT_MARGIN_LOSS:
        return job.operands.margin - x * t
    if job.loss == BCE_LOSS and not 0 <= x <= 1:
        return NAN
    if job.loss == BCE_LOSS:
        return weight_of(job, i) * ((t - 1) * log1pl(1e-12 - x) - t * logl(x + 1e-12))
    return fabsl(x)


cdef void repair_gradient(const PointwiseJob* job, idx count) noexcept nogil:
    """Recomputes the derivatives that overflowed before they were scaled. Only two formulas can."""
    cdef const LossOperands* o = &job.operands
    cdef long double x, t
    cdef idx i
    for i in range(count):
        if isfinite(o.gradient[i]):
            continue
        x, t = o.x[i], o.target[i]
        if job.loss == MSE_LOSS:
            o.gradient[i] = 2 * (x - t) * o.scale
        elif job.loss == BCE_LOSS:
            o.gradient[i] = (x - t) / ((1 - x + 1e-12) * (x + 1e-12)) * weight_of(job, i) * o.scale


cdef double pointwise_loss(
    State* state, PointwiseLoss loss, LossOperands operands, idx count, bint average
) noexcept nogil:
    cdef bint has_logarithm = loss == BCE_LOSS or loss == KL_LOSS or loss == SOFT_MARGIN_LOSS
    cdef double cycles = sizeof(real) * (0.5 if has_logarithm else 0.1), n = divisor(average, count)
    cdef PointwiseJob job = PointwiseJob(loss_kernels(state.isa), loss, operands)
    if not operands.gradient:
        return finite_loss(sum_losses(state, sum_terms, &job, count, cycles).loss / n, sum_terms,
                           wide_term, &job, count, 1 / n)
    job.operands.scale = 1 / n
    cdef bint watch = start_watch()
    sum_losses(state, derive_terms, &job, count, cycles)
    if overflowed(watch):
        repair_gradient(&job, count)
    return 0
