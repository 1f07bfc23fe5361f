"""Plans and runs the passes of one group, by the algorithm that is chosen for it."""

from .common cimport THNN_CONVOLUTION_MM, THNN_CONVOLUTION_VIRTUAL_MM, State, accreal, real

include "cost_model.pxi"
include "lowering.pxi"
include "lowering_gradient.pxi"
include "filter_packing.pxi"
include "col2im.pxi"
include "gradient.pxi"
include "job.pxi"
include "pointwise.pxi"
include "winograd.pxi"
include "winograd_gradient.pxi"
include "winograd_plan.pxi"


cdef enum Route:
    BY_BOXES
    BY_COL2IM
    POINTWISE


cdef struct Pass:
    ConvJob job
    Choice choice
    bint packed  # whether the store already holds the chosen algorithm's filters
    Route route  # of the exact algorithm
    Col2im col2im
    Pointwise pointwise
    Lowering exact
    Winograd winograd
    LoweringGradient lowering_gradient
    WinogradGradient winograd_gradient


cdef void plan_target(State* state, Pass* plan) noexcept nogil:
    plan.choice = choose(&plan.job, state.convolution, for_weights=False)
    plan.packed = plan.job.store != NULL and plan.job.store.filled
    if plan.choice.winograd:
        plan_winograd(state, &plan.winograd, &plan.job, plan.choice.reach)
        plan.job.store = NULL  # The fallback is too rare to keep its filters.
    if plan.choice.exact == THNN_CONVOLUTION_MM and suits_col2im(&plan.job):
        plan.route = BY_COL2IM
        plan_col2im(state, &plan.col2im, &plan.job)
    elif plan.choice.exact != THNN_CONVOLUTION_VIRTUAL_MM and suits_pointwise(&plan.job):
        plan.route = POINTWISE
        plan_pointwise(state, &plan.pointwise, &plan.job)
    else:
        plan.route = BY_BOXES
        plan_lowering(state, &plan.exact, &plan.job, plan.choice.exact)


cdef void pack_weights(Pass* plan, bint for_winograd) noexcept nogil:
    if for_winograd:
        pack_winograd(&plan.winograd)
    elif plan.route == BY_COL2IM:
        transpose_weight(&plan.job, plan.col2im.filters)
    elif plan.route == BY_BOXES:
        pack_lowering(&plan.exact)
    elif plan.job.sweeps[0].backward:
        transpose_weight(&plan.job, plan.pointwise.filters)


cdef void write_target(Pass* plan) noexcept nogil:
    fill_unreached(&plan.job)
    if not plan.packed:
        pack_weights(plan, plan.choice.winograd)
    if plan.choice.winograd:
        if run_winograd(&plan.winograd):
            return
        pack_weights(plan, False)
    if plan.route == BY_COL2IM:
        run_col2im(&plan.col2im)
    elif plan.route == POINTWISE:
        run_pointwise(&plan.pointwise)
    else:
        run_lowering(&plan.exact)


cdef void plan_parameters(State* state, Pass* plan) noexcept nogil:
    plan.choice = choose(&plan.job, state.convolution, for_weights=True)
    plan_lowering_gradient(state, &plan.lowering_gradient, &plan.job, plan.choice.exact)
    if plan.choice.winograd:
        plan_winograd_gradient(state, &plan.winograd_gradient, &plan.job, plan.choice.reach)


cdef void add_to_parameters(
    Pass* plan, real* grad_weight, real* grad_bias, accreal scale
) noexcept nogil:
    cdef WeightGradient* gradient = &plan.lowering_gradient.gradient
    if plan.choice.winograd and sum_winograd_gradient(&plan.winograd_gradient):
        gradient = &plan.winograd_gradient.gradient
    else:
        sum_parts(gradient)
    add_parts(gradient, grad_weight, grad_bias, scale)
