"""The strategy "gathered": each window of an argmax is pooled whole, in a lane of its own.

This repeats the work that windows share, but it makes one pass, and its vectors are full however
short the rows are: they hold consecutive outputs, across rows, slices and planes. A tile is cut
along one axis only, so the list of the first tile's windows serves every tile.
"""

from libc.stdint cimport INT32_MAX, int32_t

from .common cimport Axis, State, ceil_div, idx, round_up, scratch, threads_for
from .pooling cimport ADAPTIVE, POOL_ARGMAX

include "schedule.pxi"
include "window_lists.pxi"
include "windows.pxi"


cdef enum:
    # A list takes about as long to make as to pool, so it holds a sixteenth of the outputs.
    SHORTEST_LIST = 256
    LONGEST_LIST = 2048


cdef bint can_gather(const PoolingSchedule* plan) noexcept nogil:
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &plan.axis[i]
        if axis.kernel == ADAPTIVE or axis.pad or (
            (axis.out - 1) * axis.stride + span_of(axis) > axis.size
        ):
            return False
    return plan.pooling.kind == POOL_ARGMAX and plan.dense and plan.volume <= INT32_MAX


cdef inline idx window_step(const PoolingSchedule* plan, int i) noexcept nogil:
    return plan.source_step[i] * (plan.axis[i - AXIS_T].stride if AXIS_T <= i <= AXIS_W else 1)


cdef void plan_gathering(State* state, PoolingSchedule* plan) noexcept nogil:
    cdef idx outputs = plan.cells[<int>AXIS_N] * plan.target_step[<int>AXIS_N], count = 1, j
    cdef idx most = min(LONGEST_LIST, max(outputs // 16, SHORTEST_LIST)), step
    cdef idx* starts = <idx*>scratch(state, most, sizeof(idx))
    cdef int32_t* positions = <int32_t*>scratch(state, most, sizeof(int32_t))
    cdef int i
    plan.windows, plan.tile_count = list_window_rows(state, &plan.axis[0]), 1
    plan.windows.starts, plan.windows.positions = starts, positions
    plan.threads = threads_for(state, outputs * (2 + 0.4 * plan.windows.rows * plan.windows.taps))
    if state.status:
        return
    starts[0] = positions[0] = 0
    for i in range(TILE_AXES - 1, -1, -1):
        plan.tiles[i] = ceil_div(plan.cells[i], most // count if plan.tile_count == 1 else 1)
        plan.tile[i], step = ceil_div(plan.cells[i], plan.tiles[i]), window_step(plan, i)
        for j in range(count, count * plan.tile[i]):
            starts[j] = starts[j - count] + step
            positions[j] = positions[j - count] + (step if i >= AXIS_T else 0)
        if plan.tile_count == 1 < plan.tiles[i]:
            plan.windows.ahead = round_up(plan.windows.ahead, step)
        plan.tiles[i] = ceil_div(plan.cells[i], plan.tile[i])
        count, plan.tile_count = count * plan.tile[i], plan.tile_count * plan.tiles[i]


cdef void gather_tile(const void* context, idx number, int worker) noexcept nogil:
    cdef const PoolingJob* job = <const PoolingJob*>context
    cdef const PoolingSchedule* plan = job.plan
    cdef idx begin[TILE_AXES]
    cdef idx end[TILE_AXES]
    cdef idx start = 0, first = 0, count = 1
    cdef int i
    locate_tile(plan, number, &begin[0], &end[0])
    for i in range(TILE_AXES):
        start += begin[i] * window_step(plan, i)
        first, count = first + begin[i] * plan.target_step[i], count * (end[i] - begin[i])
    pool_window_list(plan.isa, &plan.windows, &plan.axis[0], job.source + start,
                     start % plan.volume, job.target + first, job.indices + first, count,
                     plan.cells[<int>AXIS_N] * plan.target_step[<int>AXIS_N] - first)
