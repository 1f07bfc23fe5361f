"""The convolution engine's entry points. docs/architecture.md explains how its parts fit."""

from libc.math cimport INFINITY, exp2, log2  # no-cython-lint

include "generic/parallel.pxi"
include "generic/product.pxi"
include "generic/rows.pxi"
include "generic/convolution/geometry.pxi"
include "generic/convolution/job.pxi"
include "generic/convolution/filters.pxi"
include "generic/convolution/staging.pxi"
include "generic/convolution/exact.pxi"
include "generic/convolution/fold.pxi"
include "generic/convolution/pointwise.pxi"
include "generic/convolution/winograd_tiles.pxi"
include "generic/convolution/winograd.pxi"
include "generic/convolution/winograd_repair.pxi"
include "generic/convolution/gradient.pxi"
include "generic/convolution/exact_gradient.pxi"
include "generic/convolution/winograd_gradient.pxi"
include "generic/convolution/choice.pxi"


cdef enum Route:
    BY_BOXES
    BY_FOLDING
    POINTWISE


cdef struct Plan:
    Job job
    Choice choice
    Route route  # of the exact algorithm
    Fold fold
    Pointwise pointwise
    Exact exact
    Winograd winograd


cdef void* plan_convolution(
    State* state, const Convolution* convolution, Direction direction, const real* weight,
    const real* bias,
) noexcept nogil:
    """Gets all the memory that run_convolution needs. `bias` is per target plane, or NULL."""
    cdef Plan* plan = <Plan*>scratch(state, 1, sizeof(Plan))
    if not plan:
        return NULL
    describe_job(state, &plan.job, convolution, direction)
    plan.job.weight, plan.job.bias = weight, bias
    if convolution.batch:
        plan.choice = choose(&plan.job, state.convolution, for_weights=False)
        if plan.choice.exact == THNN_CONVOLUTION_MM and can_fold(&plan.job):
            plan.route = BY_FOLDING
            plan_fold(state, &plan.fold, &plan.job)
        elif plan.choice.exact != THNN_CONVOLUTION_VIRTUAL_MM and is_plain_product(&plan.job):
            plan.route = POINTWISE
            plan_pointwise(state, &plan.pointwise, &plan.job)
        else:
            plan.route = BY_BOXES
            plan_exact(state, &plan.exact, &plan.job, plan.choice.exact)
        if plan.choice.winograd:
            plan_winograd(state, &plan.winograd, &plan.job, plan.choice.reach)
    return plan


cdef void run_convolution(void* opaque, real* target, const real* source) noexcept nogil:
    cdef Plan* plan = <Plan*>opaque
    if not plan.job.batch:
        return
    plan.job.source, plan.job.target = source, target
    fill_unreached(&plan.job)
    if plan.choice.winograd and run_winograd(&plan.winograd):
        return
    if plan.route == BY_FOLDING:
        run_fold(&plan.fold)
    elif plan.route == POINTWISE:
        run_pointwise(&plan.pointwise)
    else:
        run_exact(&plan.exact)


cdef void convolve(
    State* state, const Convolution* convolution, Direction direction, real* target,
    const real* source, const real* weight, const real* bias,
) noexcept nogil:
    """Does nothing if the call has failed."""
    cdef void* plan = plan_convolution(state, convolution, direction, weight, bias)
    if not state.status:
        run_convolution(plan, target, source)


cdef void accumulate_gradients(
    State* state, const Convolution* convolution, real* grad_weight, real* grad_bias,
    const real* input, const real* grad_output, accreal scale,
) noexcept nogil:
    """Adds scale times the gradients. Does nothing if the call has failed."""
    cdef Job job
    cdef ExactGradient exact
    cdef WinogradGradient winograd
    cdef Gradient* gradient = &exact.gradient
    if state.status or not convolution.batch:
        return
    describe_job(state, &job, convolution, FORWARD)
    job.source, job.target = input, <real*>grad_output
    cdef Choice choice = choose(&job, state.convolution, for_weights=True)
    plan_exact_gradient(state, &exact, &job, choice.exact)
    if choice.winograd:
        plan_winograd_gradient(state, &winograd, &job, choice.reach)
    if state.status:
        return

    if choice.winograd and sum_winograd_gradient(&winograd):
        gradient = &winograd.gradient
    else:
        sum_parts(gradient)
    add_parts(gradient, grad_weight, grad_bias, scale)
