"""Keeps an operator's constant weight packed, once for all the plans that pack it the same way."""

from libc.string cimport memcmp
from thnn_cy._core.scratch cimport release_scratch

from .common cimport THNN_MEMORY_ERROR, State, fail, idx, real, scratch, take_workspace
from .convolution cimport Convolution
from .gemm cimport LINE

include "algorithms.pxi"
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


cdef real* packed_weights_for(
    State* state, Convolution* convolution, Method method, ConvJob job
) noexcept nogil:
    cdef PackingKey key = PackingKey(method.algorithm, job.isa, 0, 0, 0, 0, 0, 0, 0)
    cdef const Winograd* winograd = &method.plan.winograd
    if method.algorithm == WINOGRAD:
        key.filter_rows = winograd.tiling.geometry.reach[1]
        key.filter_columns = winograd.tiling.geometry.reach[2]
        key.depth_points, key.transformed = winograd.tiling.depth_points, winograd.transformed >= 0
        key.rows = winograd.tiling.rows if key.transformed else 0
        key.sources_by_phase = winograd.sources.by_phase
        key.targets_by_phase = winograd.targets.by_phase
    elif method.algorithm == ROW_PAIRS:
        key.depth_points = method.plan.row_pairs.axes[0].points
    cdef PackedWeights* packed = <PackedWeights*>convolution.packed
    while packed:
        if not memcmp(&packed.key, &key, sizeof(key)):
            return <real*>packed + LINE
        packed = packed.next

    cdef idx group, groups = groups_in_turn(method.algorithm, &job)
    cdef State passing = state[0]  # The plan does not keep the workspace that packing needs.
    passing.scratch, passing.lasting = NULL, False
    cdef char* workspace = take_workspace(&passing, job.reserved)
    if workspace:
        point_at_workspace(&job, workspace)
        packed = <PackedWeights*>scratch(convolution.owner, LINE + groups * method.packed_size,
                                         sizeof(real))
    for group in range(groups if packed else 0):
        job.weight = <real*>convolution.weight + group * job.sources * job.targets * job.taps
        job.packed = <real*>packed + LINE + group * method.packed_size
        pack_weights(&method, &job)
    release_scratch(&passing)
    if not packed:
        convolution.owner.status = 0  # The plan fails, and the operator stays usable.
        fail(state, THNN_MEMORY_ERROR, "cannot allocate the memory to pack the weight")
        return NULL
    packed[0] = PackedWeights(next=<PackedWeights*>convolution.packed, key=key)
    convolution.packed = packed
    return <real*>packed + LINE
