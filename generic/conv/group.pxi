"""Plans and runs the passes of one group, by the algorithm that is chosen for it."""

from .common cimport THNN_CONVOLUTION_MM, THNN_CONVOLUTION_VIRTUAL_MM, State, accreal, real

include "choice.pxi"
include "exact.pxi"
include "exact_gradient.pxi"
include "filters.pxi"
include "fold.pxi"
include "gradient.pxi"
include "job.pxi"
include "pointwise.pxi"
include "winograd.pxi"
include "winograd_gradient.pxi"
include "winograd_plan.pxi"


cdef enum Route:
    BY_BOXES
    BY_FOLDING
    POINTWISE


cdef struct Pass:
    Job job
    Choice choice
    bint packed  # whether the store already holds the chosen algorithm's filters
    Route route  # of the exact algorithm
    Fold fold
    Pointwise pointwise
    Exact exact
    Winograd winograd
    ExactGradient exact_gradient
    WinogradGradient winograd_gradient


cdef void plan_target(State* state, Pass* plan) noexcept nogil:
    plan.choice = choose(&plan.job, state.convolution, for_weights=False)
    plan.packed = plan.job.store != NULL and plan.job.store.filled
    if plan.choice.winograd:
        plan_winograd(state, &plan.winograd, &plan.job, plan.choice.reach)
        plan.job.store = NULL  # The fallback is too rare to keep its filters.
    if plan.choice.exact == THNN_CONVOLUTION_MM and can_fold(&plan.job):
        plan.route = BY_FOLDING
        plan_fold(state, &plan.fold, &plan.job)
    elif plan.choice.exact != THNN_CONVOLUTION_VIRTUAL_MM and is_plain_product(&plan.job):
        plan.route = POINTWISE
        plan_pointwise(state, &plan.pointwise, &plan.job)
    else:
        plan.route = BY_BOXES
        plan_exact(state, &plan.exact, &plan.job, plan.choice.exact)


cdef void prepare_filters(Pass* plan, bint for_winograd) noexcept nogil:
    if for_winograd:
        prepare_winograd(&plan.winograd)
    elif plan.route == BY_FOLDING:
        transpose_weight(&plan.job, plan.fold.filters)
    elif plan.route == BY_BOXES:
        prepare_exact(&plan.exact)
    elif plan.job.sweeps[0].backward:
        transpose_weight(&plan.job, plan.pointwise.filters)


cdef void write_target(Pass* plan) noexcept nogil:
    fill_unreached(&plan.job)
    if not plan.packed:
        prepare_filters(plan, plan.choice.winograd)
    if plan.choice.winograd:
        if run_winograd(&plan.winograd):
            return
        prepare_filters(plan, False)
    if plan.route == BY_FOLDING:
        run_fold(&plan.fold)
    elif plan.route == POINTWISE:
        run_pointwise(&plan.pointwise)
    else:
        run_exact(&plan.exact)


cdef void plan_parameters(State* state, Pass* plan) noexcept nogil:
    plan.choice = choose(&plan.job, state.convolution, for_weights=True)
    plan_exact_gradient(state, &plan.exact_gradient, &plan.job, plan.choice.exact)
    if plan.choice.winograd:
        plan_winograd_gradient(state, &plan.winograd_gradient, &plan.job, plan.choice.reach)


cdef void add_to_parameters(
    Pass* plan, real* grad_weight, real* grad_bias, accreal scale
) noexcept nogil:
    cdef Gradient* gradient = &plan.exact_gradient.gradient
    if plan.choice.winograd and sum_winograd_gradient(&plan.winograd_gradient):
        gradient = &plan.winograd_gradient.gradient
    else:
        sum_parts(gradient)
    add_parts(gradient, grad_weight, grad_bias, scale)
