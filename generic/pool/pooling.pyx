"""Creates, reshapes and runs poolings. pooling.pxd describes the engine."""

from libc.string cimport memcpy, memset, strcmp

from .common cimport (
    THNN_VALUE_ERROR, Axis, Layout, Planes, Report, State, ceil_div, fail, idx, is_planar, real,
    round_up, scratch,
)
from .overflow cimport for_each_watched

include "fractional.pxi"
include "gathered.pxi"
include "kept.pxi"
include "norms.pxi"
include "offsets.pxi"
include "planner.pxi"
include "schedule.pxi"
include "tiles.pxi"
include "unpooling.pxi"


cdef const real* pack_channels(
    State* state, const Pooling* pooling, const real* values
) noexcept nogil:
    """NULL values stand for -0.0, which changes no sum. Kernels may read a vector past the end."""
    cdef real* packed = <real*>scratch(state, pooling.repeated + 16, sizeof(real))
    cdef idx done = pooling.channels if values else 1
    cdef real zero = -0.0
    if packed:
        memcpy(packed, values if values else <const real*>&zero, done * sizeof(real))
    while packed and done < pooling.repeated:
        memcpy(packed + done, packed, min(done, pooling.repeated - done) * sizeof(real))
        done *= 2
    return packed


cdef Pooling* create_pooling(
    State* state, PoolingKind kind, const Axis* axis, idx channels, Divisor divisor=NO_DIVISOR,
    const real* weight=NULL, const real* bias=NULL,
) noexcept nogil:
    cdef Pooling* pooling = <Pooling*>scratch(state, 1, sizeof(Pooling))
    if not pooling:
        return NULL
    pooling.kind, pooling.axis = kind, [axis[0], axis[1], axis[2]]
    pooling.divisor = divisor if kind == POOL_SUM or kind == POOL_SUM_GRADIENT else NO_DIVISOR
    pooling.channels = pooling.repeated = channels
    # A few channels are repeated until they fill several vectors of any length.
    while channels < 64 and (pooling.repeated < 128 or pooling.repeated % 16):
        pooling.repeated *= 2
    pooling.weight = pack_channels(state, pooling, weight) if weight else NULL
    pooling.bias = pack_channels(state, pooling, bias) if weight else NULL
    return NULL if state.status else pooling


cdef void fit_axis(PoolingSchedule* plan, int i, idx size, idx out) noexcept nogil:
    """Finds the simplest description of the windows on spatial axis i."""
    cdef Axis axis = plan.pooling.axis[i]
    cdef PoolingKind kind = plan.pooling.kind
    axis.size, axis.out, plan.cells[AXIS_T + i] = size, out, out
    if axis.kernel == ADAPTIVE and size % out == 0:
        axis.kernel = axis.stride = size // out
    cdef idx factor = axis.dilation, first
    # Where the dilation divides the stride, only every such row is in any window. The kernels can
    # skip rows of T and H for a maximum, and every second column for an argmax of planes.
    cdef bint skips = 1 < factor <= size and (out == 1 or axis.stride % factor == 0) and (
        kind == POOL_ARGMAX and (i < 2 or factor == 2 and plan.source_step[<int>AXIS_W] == 1)
        or kind == POOL_MAX and i < 2)
    if out == 1:
        axis.stride = round_up(size + axis.pad, factor)
    plan.axis[i] = axis
    if skips:
        first = round_up(axis.pad, factor) - axis.pad
        axis.size, axis.pad = ceil_div(size - first, factor), ceil_div(axis.pad, factor)
        axis.stride, axis.dilation = axis.stride // factor, 1
        plan.used_start += first * plan.used_step[AXIS_T + i]
        plan.used_step[AXIS_T + i] *= factor
    plan.used[i] = axis


cdef void list_array_steps(idx* step, Layout layout, const idx* size) noexcept nogil:
    step[<int>AXIS_N], step[<int>AXIS_W] = layout.sample, layout.position
    step[<int>AXIS_PLANAR_C] = step[<int>AXIS_LAST_C] = layout.channel
    step[<int>AXIS_H] = size[2] * layout.position
    step[<int>AXIS_T] = size[1] * size[2] * layout.position


cdef inline bint is_dense(Layout layout, idx channels, idx volume) noexcept nogil:
    return is_planar(layout) and layout.channel == volume and layout.sample == channels * volume


cdef PoolingPlan* reshape_pooling(
    State* state, const Pooling* pooling, const Planes* x, const idx* out, Layout input,
    Layout output, const char* strategy="",
) noexcept nogil:
    cdef PoolingSchedule* plan = <PoolingSchedule*>scratch(state, 1, sizeof(PoolingSchedule))
    cdef int i
    if not plan:
        return NULL
    cdef bint gradient = pooling.kind == POOL_SUM_GRADIENT
    cdef idx out_volume = out[0] * out[1] * out[2]
    plan.pooling, plan.isa, plan.lanes = pooling, state.isa, separable_kernels(state.isa).lanes
    plan.volume, plan.step_count, plan.used_start, plan.head.workspace.bytes = x.volume, 0, 0, 0
    plan.tables, plan.cells = [NULL, NULL, NULL, NULL, NULL, NULL], [x.batch, 1, 1, 1, 1, 1]
    list_array_steps(&plan.target_step[0] if gradient else &plan.source_step[0], input, x.size)
    list_array_steps(&plan.source_step[0] if gradient else &plan.target_step[0], output, out)
    plan.used_step, plan.extent = plan.source_step, x.volume * input.position
    for i in range(3):
        fit_axis(plan, i, x.size[i], out[i])
    cdef bint planar = is_planar(output if gradient and out_volume > 1 else input)
    plan.channel_axis = AXIS_PLANAR_C if planar else AXIS_LAST_C
    plan.cells[plan.channel_axis] = x.planes
    plan.dense = is_dense(input, x.planes, x.volume) and is_dense(output, x.planes, out_volume)

    plan.strategy = fastest_strategy(plan)
    for i in range(STRATEGIES if strategy[0] else 0):
        if not strcmp(strategy, STRATEGY_NAMES[i]) and can_take(plan, <PoolingStrategy>i):
            plan.strategy = <PoolingStrategy>i
    plan.head.algorithm = STRATEGY_NAMES[<int>plan.strategy]
    if strategy[0] and strcmp(strategy, plan.head.algorithm):
        fail(state, THNN_VALUE_ERROR, "strategy is %.40s, which cannot do this pooling", strategy)
    elif plan.strategy == GATHERED:
        plan_gathering(state, plan)
    else:
        plan_tiles(state, plan)
    return NULL if state.status else &plan.head


cdef void run_pooling(
    const PoolingPlan* head, const real* source, real* target, void* extra, char* workspace,
    Report* report,
) noexcept nogil:
    cdef const PoolingSchedule* plan = <const PoolingSchedule*>head
    cdef PoolingJob job = PoolingJob(plan, source, target, <idx*>extra, workspace)
    report.algorithm = head.algorithm
    if plan.pooling.kind != POOL_SUM_CORRELATION:
        for_each_watched(gather_tile if plan.strategy == GATHERED else pool_piece, &job,
                         plan.tile_count, plan.threads)
        return
    for_each_watched(correlate_share, &job, plan.shares, plan.threads)
    cdef const double* totals = <const double*>(workspace + plan.totals)
    cdef double* gradients
    cdef idx channels = plan.pooling.channels, part, repeat, c
    memset(extra, 0, 2 * channels * sizeof(double))
    for part in range(2 * plan.shares):
        gradients = <double*>extra + part % 2 * channels
        for repeat in range(plan.pooling.repeated // channels):
            for c in range(channels):
                gradients[c] += totals[repeat * channels + c]
        totals += plan.totals_size
