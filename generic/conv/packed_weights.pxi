"""Keeps an operator's constant weight packed, once for all the plans that pack it the same way."""

from libc.string cimport memcmp
from thnn_cy._core.scratch cimport release_scratch

from .common cimport THNN_MEMORY_ERROR, State, fail, idx, real, scratch, take_workspace
from .convolution cimport FORWARD, Convolution
from .gemm cimport LINE

include "algorithms.pxi"
include "groups.pxi"
include "job.pxi"
include "winograd_plan.pxi"


# All that a packing depends on, besides the operator. Most algorithms set only the first two.
cdef struct PackingKey:
    int algorithm, isa
    int filter_rows, filter_columns, depth_points, rows, transformed
    int sources_by_phase, targets_by_phase


# The packed weights of all the groups follow this header, in the next cache line.
cdef struct PackedWeights:
    PackedWeights* next
    PackingKey key


cdef PackingKey packing_key(const GroupSchedule* schedule) noexcept nogil:
    cdef const Method* method = &schedule.chosen
    cdef PackingKey key = PackingKey(method.algorithm, schedule.job.isa, 0, 0, 0, 0, 0, 0, 0)
    cdef const Winograd* winograd = &method.plan.winograd
    if method.algorithm == WINOGRAD:
        key.filter_rows = winograd.tiling.geometry.reach[1]
        key.filter_columns = winograd.tiling.geometry.reach[2]
        key.depth_points = winograd.tiling.depth_points
        key.transformed = winograd.filter_place == KEPT_FILTERS
        key.rows = winograd.tiling.rows if key.transformed else 0
        key.sources_by_phase = winograd.sources.by_phase
        key.targets_by_phase = winograd.targets.by_phase
    elif method.algorithm == ROW_PAIRS:
        key.depth_points = method.plan.row_pairs.axes[0].points
    return key


cdef bint find_packing(const Convolution* convolution, GroupSchedule* schedule) noexcept nogil:
    """Gives a schedule the packing of an earlier one. Returns False if it still needs one."""
    cdef PackingKey key = packing_key(schedule)
    cdef PackedWeights* packed = <PackedWeights*>convolution.packed
    while packed and memcmp(&packed.key, &key, sizeof(key)):
        packed = packed.next
    if packed and schedule.chosen.packed_size:
        schedule.chosen.kept = <real*>packed + LINE
    return schedule.chosen.kept or not schedule.chosen.packed_size


cdef void pack_constant_weight(
    State* state, State* owner, Convolution* convolution, GroupSchedule* schedule,
    const real* weight,
) noexcept nogil:
    """Gives a schedule a new packing, in the owner's memory. One thread at a time may do so."""
    cdef Method method = schedule.chosen
    cdef ConvJob job = schedule.job
    cdef PackedWeights* packed = NULL
    cdef idx group, groups = groups_in_turn(method.algorithm, &job)
    cdef State passing = state[0]  # The plan does not keep the workspace that packing needs.
    passing.scratch, passing.lasting = NULL, False
    cdef char* workspace = take_workspace(&passing, job.reserved)
    if workspace:
        point_at_workspace(&job, workspace)
        packed = <PackedWeights*>scratch(owner, LINE + groups * method.packed_size, sizeof(real))
    for group in range(groups if packed else 0):
        job.weight = <real*>weight + group * job.sources * job.targets * job.taps
        job.packed = <real*>packed + LINE + group * method.packed_size
        pack_weights(&method, &job)
    release_scratch(&passing)
    if not packed:
        owner.status = 0  # The plan fails, and the operator stays usable.
        fail(state, THNN_MEMORY_ERROR, "cannot allocate the memory to pack the weight")
        return
    packed[0] = PackedWeights(next=<PackedWeights*>convolution.packed, key=packing_key(schedule))
    convolution.packed, schedule.chosen.kept = packed, <real*>packed + LINE


# A packing that only rearranges the weight. A panel has `width` filters side by side. Down it, each
# plane has some runs of `slots`, which hold its taps and perhaps zeros.
cdef struct Panels:
    idx width, runs, slots
    bint by_run  # whether the first runs of all the planes come before the second
    const idx* taps  # the tap in each slot of each run or else -1, or NULL if they are in order


cdef Panels panels_of(const GroupSchedule* schedule) noexcept nogil:
    """The width is 0 for any other packing. Otherwise a run reads nothing else of the weight."""
    cdef const ConvJob* job = &schedule.job
    cdef const Winograd* winograd = &schedule.chosen.plan.winograd
    cdef Panels panels = Panels(width=0, runs=1, slots=job.taps, by_run=False, taps=NULL)
    if job.direction != FORWARD:
        return panels
    if schedule.chosen.algorithm == IMPLICIT_GEMM:
        panels.width = job.gemm.nr
    elif schedule.chosen.algorithm == WINOGRAD and winograd.blocked >= 0:
        panels.width, panels.runs = job.gemm.lanes, winograd.tiling.geometry.source.phases
        panels.slots, panels.by_run = winograd.tiling.slots, winograd.sources.by_phase
        if not winograd.taps_in_order:
            panels.taps = winograd.tiling.taps
    return panels
