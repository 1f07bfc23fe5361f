"""The convolution engine's entry points. docs/architecture.md explains how its phases fit."""

from .common cimport State, for_each, idx, real, scratch

include "depthwise.pxi"
include "depthwise_gradient.pxi"
include "algorithms.pxi"
include "job.pxi"
include "nonfinite_weights.pxi"


cdef struct Plan:
    Direction direction
    Arrays arrays
    ConvJob job  # of all the groups
    DepthwiseGradient* depthwise
    Pass* passes  # one for each worker that takes whole groups
    int workers


cdef void* plan_convolution(
    State* state, const Convolution* convolution, Direction direction, Store* store=NULL
) noexcept nogil:
    """Gets all the memory that run_convolution needs."""
    cdef Plan* plan = <Plan*>scratch(state, 1, sizeof(Plan))
    if not plan:
        return NULL
    cdef ConvJob* job = &plan.job
    cdef int worker, threads = describe_job(state, job, convolution, direction)
    plan.direction, plan.depthwise, plan.workers = direction, NULL, 1
    if not job.batch:
        return plan
    if suits_depthwise(job, state.convolution):
        job.threads = threads
        plan.depthwise = <DepthwiseGradient*>scratch(state, 1, sizeof(DepthwiseGradient))
        if plan.depthwise and direction == PARAMETERS:
            plan_depthwise_gradient(state, plan.depthwise, job)
        elif plan.depthwise:
            plan_depthwise(state, &plan.depthwise.depthwise, job)
        return plan

    if job.groups % threads == 0 or job.groups > 4 * threads or job.threads == 1:
        plan.workers, job.threads = min(threads, job.groups), 1
    plan.passes = <Pass*>scratch(state, plan.workers, sizeof(Pass))
    for worker in range(plan.workers):
        if state.status:
            break
        plan.passes[worker].job = job[0]
        if job.groups == 1:
            plan.passes[worker].job.store = store
        if direction == PARAMETERS:
            plan_parameters(state, &plan.passes[worker])
        else:
            plan_target(state, &plan.passes[worker])
    return plan


cdef void pack_convolution(void* opaque, const real* weight) noexcept nogil:
    cdef Plan* plan = <Plan*>opaque
    if plan.job.batch and plan.job.groups == 1:
        plan.passes.job.weight = weight
        pack_weights(plan.passes, plan.passes.choice.winograd)


cdef void point_at_group(ConvJob* job, const Arrays* arrays, idx group) noexcept nogil:
    job.group, job.finish = group, arrays.finish
    job.source, job.target = arrays.input, arrays.output
    if job.sweeps[0].backward:
        job.source, job.target = arrays.output, arrays.input
    job.source += group * job.sources * job.source_volume
    job.target += group * job.targets * job.target_volume
    job.weight = arrays.weight + group * job.sources * job.targets * job.taps
    job.bias = NULL
    if arrays.bias:
        job.bias = arrays.bias + group * job.targets


cdef void run_group(const void* context, idx group, int worker) noexcept nogil:
    cdef const Plan* plan = <const Plan*>context
    cdef Pass* own_pass = &plan.passes[worker]
    cdef ConvJob* job = &own_pass.job
    point_at_group(job, &plan.arrays, group)
    if plan.direction == PARAMETERS:
        add_to_parameters(own_pass, <real*>job.weight, <real*>job.bias, plan.arrays.scale)
    else:
        write_target(own_pass)


cdef void run_convolution(void* opaque, Arrays arrays) noexcept nogil:
    cdef Plan* plan = <Plan*>opaque
    cdef idx group
    if not plan.job.batch:
        return
    plan.arrays = arrays
    point_at_group(&plan.job, &arrays, 0)
    if not plan.depthwise:
        for_each(run_group, plan, plan.job.groups, plan.workers)
    elif plan.direction == PARAMETERS:
        run_depthwise_gradient(plan.depthwise, arrays.weight, arrays.bias, arrays.scale)
    else:
        run_depthwise(&plan.depthwise.depthwise)
    if plan.direction == BACKWARD and has_nan_corner(&plan.job):
        for group in range(plan.job.groups):
            point_at_group(&plan.job, &arrays, group)
            confine_weights(&plan.job)


cdef void convolve(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil:
    """Does nothing if the call has failed."""
    cdef void* plan = plan_convolution(state, convolution, direction)
    if not state.status:
        run_convolution(plan, arrays)
