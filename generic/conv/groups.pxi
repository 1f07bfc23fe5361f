"""Takes the groups of a batch through the chosen algorithm, and falls back if a guard says so."""

from libc.string cimport memcpy

from .common cimport State, for_each, idx, reserve, reserve_own, scratch
from .convolution cimport BACKWARD, PARAMETERS, ConvArrays
from .gemm cimport epilogue_from

include "algorithms.pxi"
include "cost_model.pxi"
include "job.pxi"
include "nonfinite_weights.pxi"


cdef struct GroupSchedule:
    ConvJob job
    Method chosen
    Method fallback  # planned only for the weight's gradient by Winograd's algorithm
    int workers  # that take whole groups, each on one thread
    idx worker_bytes  # Their copies of the methods' shared buffers are this far apart.


cdef GroupSchedule* plan_groups(State* state, const Request* request) noexcept nogil:
    cdef GroupSchedule* schedule = <GroupSchedule*>scratch(state, 1, sizeof(GroupSchedule))
    if not schedule:
        return NULL
    cdef ConvJob* job = &schedule.job
    cdef int threads = describe_job(state, job, request)
    cdef Choice choice = choose(job, request, state.convolution)
    cdef idx start = request.workspace.bytes
    schedule.workers = 1
    if groups_in_turn(choice.algorithm, job) == 1:
        job.threads = threads
    elif job.groups % threads == 0 or job.groups > 4 * threads or job.threads == 1:
        schedule.workers, job.threads = min(threads, job.groups), 1

    plan_method(state, &schedule.chosen, job, choice.algorithm, &choice.shape)
    if choice.algorithm == WINOGRAD and job.direction == PARAMETERS:
        plan_method(state, &schedule.fallback, job, choice.fallback, NULL)
    schedule.worker_bytes = request.workspace.bytes - start
    if schedule.workers > 1:
        reserve(request.workspace, schedule.workers - 1, schedule.worker_bytes)
        reserve_own(request.workspace, schedule.workers, 0, 0)
    return schedule


cdef struct GroupRun:
    const GroupSchedule* schedule
    const ConvArrays* arrays
    char* workspace
    idx groups, pieces
    bint fell_back


cdef void point_at_group(ConvJob* job, const GroupRun* run, idx group) noexcept nogil:
    cdef const ConvArrays* arrays = run.arrays
    cdef idx plane = group * job.targets, first = target_offset(job, 0, plane)
    job.source = arrays.source + group * job.sources * job.source_layout.channel
    job.target, job.scale = arrays.target + first, arrays.scale
    job.weight = arrays.weight + plane * job.sources * job.taps if arrays.weight else NULL
    job.bias = arrays.bias + plane if arrays.bias else NULL
    job.epilogue = epilogue_from(run.schedule.job.epilogue, plane, 0)
    if arrays.residual:
        job.epilogue.residual = arrays.residual + plane * job.residual_layout.channel


cdef void run_some_groups(const void* context, idx piece, int worker) noexcept nogil:
    cdef GroupRun* run = <GroupRun*>context
    cdef ConvJob job
    cdef Method chosen, fallback
    cdef idx group
    # An assignment would copy each of these twice, which shows in a tiny call.
    memcpy(&job, &run.schedule.job, sizeof(job))
    memcpy(&chosen, &run.schedule.chosen, sizeof(chosen))
    point_at_workspace(&job, run.workspace)
    job.workspace += worker * run.schedule.worker_bytes
    job.own.first += worker * job.own.step
    for group in range(run.groups * piece // run.pieces, run.groups * (piece + 1) // run.pieces):
        point_at_group(&job, run, group)
        if run_method(&chosen, &job, group):
            run.fell_back = True
            if job.direction == PARAMETERS:
                fallback = run.schedule.fallback
                run_method(&fallback, &job, group)


cdef bint run_groups(
    const GroupSchedule* schedule, const ConvArrays* arrays, char* workspace
) noexcept nogil:
    """Returns whether a guard fell back."""
    cdef idx group, groups = groups_in_turn(schedule.chosen.algorithm, &schedule.job)
    # A piece starts by copying the plan, which takes as long as a tiny group does.
    cdef idx pieces = min(groups, 16 * schedule.workers if schedule.workers > 1 else 1)
    cdef GroupRun run = GroupRun(schedule=schedule, arrays=arrays, workspace=workspace,
                                 groups=groups, pieces=pieces, fell_back=False)
    cdef ConvJob job
    for_each(run_some_groups, &run, pieces, schedule.workers)
    if (schedule.job.direction == BACKWARD and schedule.chosen.algorithm != DEPTHWISE_ROWS
            and has_nan_corner(&schedule.job, arrays.target, 0, 0)):
        job = schedule.job
        for group in range(job.groups):
            point_at_group(&job, &run, group)
            run.fell_back |= confine_weights(&job)
    return run.fell_back
