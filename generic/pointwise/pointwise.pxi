"""The criteria that add up one term for each element. include/pointwise/losses.c has their formulas."""

from libc.math cimport fabsl, isfinite, log1pl, logl

from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, fail, idx, real, reals, refuse_shape, shape_output,
    shape_output_as,
)
from .overflow cimport overflowed, start_watch

include "losses.pxi"
include "sweep.pxi"


cdef struct Pointwise:
    const LossKernels* kernels
    Loss loss
    LossOperands operands


cdef void expect_count(State* state, const Tensor* tensor, const Tensor* input) noexcept nogil:
    if tensor and tensor.count != input.count:
        refuse_shape(state, tensor, "as many elements as input has")


cdef Pointwise read_operands(
    State* state, Loss loss, const Tensor* input, const Tensor* target, const Tensor* weights,
    double margin,
) noexcept nogil:
    expect_count(state, target, input)
    expect_count(state, weights, input)
    return Pointwise(loss_kernels(state.isa), loss, LossOperands(
        x=reals(input), target=reals(target), weights=reals(weights), gradient=NULL, margin=margin,
        scale=1))


cdef inline double cycles_of(Loss loss) noexcept nogil:
    cdef bint costly = loss == BCE_LOSS or loss == KL_LOSS or loss == SOFT_MARGIN_LOSS
    return sizeof(real) * (0.5 if costly else 0.1)


cdef Totals sum_block(const void* pointwise, idx first, idx stop, int _worker) noexcept nogil:
    cdef const Pointwise* job = <const Pointwise*>pointwise
    return Totals(job.kernels.sum[<int>job.loss](&job.operands, first, stop), 0)


cdef Totals gradient_block(const void* pointwise, idx first, idx stop, int _worker) noexcept nogil:
    cdef const Pointwise* job = <const Pointwise*>pointwise
    job.kernels.differentiate[<int>job.loss](&job.operands, first, stop)
    return Totals(0, 0)


cdef inline real weight_of(const Pointwise* job, idx i) noexcept nogil:
    return job.operands.weights[i] if job.operands.weights else 1


cdef long double wide_term(const void* pointwise, idx i) noexcept nogil:
    cdef const Pointwise* job = <const Pointwise*>pointwise
    cdef long double x = job.operands.x[i], t = job.operands.target[i]
    if job.loss == ABS_LOSS or job.loss == SMOOTH_L1_LOSS:
        return fabsl(x - t)
    if job.loss == MSE_LOSS:
        return (x - t) * (x - t)
    if job.loss == KL_LOSS:
        return t * (logl(t) - x)
    if job.loss == MARGIN_LOSS or job.loss == SOFT_MARGIN_LOSS:
        return job.operands.margin - x * t
    if job.loss == BCE_LOSS:
        return weight_of(job, i) * ((t - 1) * log1pl(1e-12 - x) - t * logl(x + 1e-12))
    return fabsl(x)


cdef void mend_gradient(const Pointwise* job, idx count) noexcept nogil:
    """Redoes the derivatives that overflowed before they were scaled. Only two formulas can."""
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


cdef void expect_probabilities(State* state, const Tensor* input) noexcept nogil:
    cdef const real* x = reals(input)
    cdef idx i
    for i in range(input.count):
        if x[i] < 0 or x[i] > 1:
            fail(state, THNN_VALUE_ERROR, "input holds %.9g at position %lld, expected 0 to 1",
                 <double>x[i], i)
            return


cdef void pointwise_output(
    State* state, Loss loss, const Tensor* input, const Tensor* target, Tensor* output,
    bint sizeAverage, const Tensor* weights=NULL, double margin=0,
) noexcept nogil:
    cdef Pointwise job = read_operands(state, loss, input, target, weights, margin)
    shape_output(state, output, dims(1))
    if state.status:
        return
    cdef double total = sweep(state, sum_block, &job, input.count, cycles_of(loss)).loss
    cdef double count = divisor(sizeAverage, input.count)
    if loss == BCE_LOSS and total != total:
        expect_probabilities(state, input)
    if not state.status:
        reals(output)[0] = without_overflow(total / count, sum_block, wide_term, &job, input.count,
                                            1 / count)


cdef void pointwise_gradient(
    State* state, Loss loss, const Tensor* input, const Tensor* target, Tensor* gradInput,
    bint sizeAverage, const Tensor* weights=NULL, double margin=0,
) noexcept nogil:
    cdef Pointwise job = read_operands(state, loss, input, target, weights, margin)
    shape_output_as(state, gradInput, input)
    if state.status:
        return
    job.operands.gradient = reals(gradInput)
    job.operands.scale = 1 / divisor(sizeAverage, input.count)
    cdef bint watch = start_watch()
    sweep(state, gradient_block, &job, input.count, cycles_of(loss))
    if overflowed(watch):
        mend_gradient(&job, input.count)


cdef void L1Cost_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    pointwise_output(state, L1_LOSS, input, input, output, False)


cdef void L1Cost_updateGradInput(
    State* state, const Tensor* input, const Tensor* _gradOutput, Tensor* gradInput
) noexcept nogil:
    pointwise_gradient(state, L1_LOSS, input, input, gradInput, False)


cdef void AbsCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    pointwise_output(state, ABS_LOSS, input, target, output, sizeAverage)


cdef void AbsCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    pointwise_gradient(state, ABS_LOSS, input, target, gradInput, sizeAverage)


cdef void BCECriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights,
) noexcept nogil:
    pointwise_output(state, BCE_LOSS, input, target, output, sizeAverage, weights)


cdef void BCECriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights,
) noexcept nogil:
    pointwise_gradient(state, BCE_LOSS, input, target, gradInput, sizeAverage, weights)


cdef void DistKLDivCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    pointwise_output(state, KL_LOSS, input, target, output, sizeAverage)


cdef void DistKLDivCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    pointwise_gradient(state, KL_LOSS, input, target, gradInput, sizeAverage)


cdef void MarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    double margin,
) noexcept nogil:
    pointwise_output(state, MARGIN_LOSS, input, target, output, sizeAverage, NULL, margin)


cdef void MarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    double margin,
) noexcept nogil:
    pointwise_gradient(state, MARGIN_LOSS, input, target, gradInput, sizeAverage, NULL, margin)


cdef void MSECriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    pointwise_output(state, MSE_LOSS, input, target, output, sizeAverage)


cdef void MSECriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    pointwise_gradient(state, MSE_LOSS, input, target, gradInput, sizeAverage)


cdef void SmoothL1Criterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    pointwise_output(state, SMOOTH_L1_LOSS, input, target, output, sizeAverage)


cdef void SmoothL1Criterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    pointwise_gradient(state, SMOOTH_L1_LOSS, input, target, gradInput, sizeAverage)


cdef void SoftMarginCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage
) noexcept nogil:
    pointwise_output(state, SOFT_MARGIN_LOSS, input, target, output, sizeAverage)


cdef void SoftMarginCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage
) noexcept nogil:
    pointwise_gradient(state, SOFT_MARGIN_LOSS, input, target, gradInput, sizeAverage)
