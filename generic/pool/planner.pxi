"""Picks a pooling's strategy, lists its steps, and sizes its tiles.

The gain of a strategy is its speed over that of the next best one that applies: the geometric mean
over those of 1,000 random planar shapes on which it is picked, in float32 on one Zen 3 core.

direct (1.30): Nothing is transposed. The vector lanes run along the array's contiguous axis: the
    channels of a channels-last array, or W in a planar one. Pooling W then fills them at stride 1.
transposed rows (1.31): As direct for T and H. The rows of a tile are then transposed, so that they
    become the channels of a channels-last pooling along W, and the result is transposed back.
transposed planes (1.21): The same from H on, for rows that are too short to fill the lanes.
global (1.41): A window that covers its plane is one contiguous run of elements.
gathered (1.61): An argmax of unpadded windows that overlap little takes one pass: gathered.pxi.
scalar: The definition, for an argmax whose positions the scores of separable.h cannot encode: in a
    plane or a channels-last sample of about 2**30 elements or more.
"""

from .common cimport Axis, State, ceil_div, idx, real, reserve, round_up, sliding, threads_for
from .pooling cimport (
    NO_DIVISOR, POOL_ARGMAX, POOL_ARGMAX_TAP, POOL_MAX, POOL_SUM_CORRELATION, POOL_SUM_GRADIENT,
    Divisor, Pooling, PoolingKind,
)

include "gathered.pxi"
include "schedule.pxi"
include "windows.pxi"


cdef const char** STRATEGY_NAMES = [
    "direct", "transposed rows", "transposed planes", "global", "gathered", "scalar"
]


cdef enum:
    # A buffer of this size stays in L2. Smaller tiles measure slower, since each step of a tile
    # costs about 250 cycles to set up.
    TILE_BYTES = 48 << 10
    WORK_IN_TILE = 8  # A tile's steps touch up to this many TILE_BYTES, so threads share the load.
    WIDEST_TILE = 1024  # In channels. Narrower strips of a row would defeat the prefetcher.
    FEWEST_ROWS = 16  # A transposed tile has at least this many rows, so that they fill the lanes.
    OVERLAPS_IN_TILE = 6  # A tile is at least this many times as long as its halo.
    MOST_SHARES = 64
    LAST_CACHE_BYTES = 32 << 20


cdef inline bint is_pooled(const Axis* axis) noexcept nogil:
    return axis.kernel != 1 or axis.out != axis.size or axis.pad or axis.stride > 1 < axis.out


cdef bint can_take(const PoolingSchedule* plan, PoolingStrategy strategy) noexcept nogil:
    cdef const Pooling* pooling = plan.pooling
    cdef const Axis* axis = &plan.used[0]
    cdef bint planar = plan.channel_axis == AXIS_PLANAR_C
    cdef int i
    if strategy == SCALAR or strategy == GATHERED:
        return has_indices(pooling) if strategy == SCALAR else can_gather(plan)
    if strategy == GLOBAL:
        for i in range(3):
            axis = &plan.axis[i]
            if axis.kernel < axis.size or axis.out * axis.dilation > 1 or axis.pad or axis.pad_end:
                return False
        return planar and (pooling.kind == POOL_MAX or pooling.divisor != NO_DIVISOR)
    if pooling.kind == POOL_ARGMAX and plan.extent >= SCORED_POSITIONS:
        return False
    if pooling.kind == POOL_ARGMAX_TAP:
        return strategy == DIRECT and axis[2].kernel < SCORED_POSITIONS
    return strategy == DIRECT or planar


cdef PoolingStrategy fastest_strategy(const PoolingSchedule* plan) noexcept nogil:
    cdef const Axis* axis = &plan.used[0]
    cdef const Axis* w = &axis[2]
    cdef PoolingKind kind = plan.pooling.kind
    cdef idx lanes = plan.lanes, i
    cdef idx slices = plan.cells[<int>AXIS_N] * plan.cells[plan.channel_axis] * axis[0].out
    cdef double reads = 1  # How often gathering would read an input that is in use.
    for i in range(3):
        reads *= <double>axis[i].out * axis[i].kernel / axis[i].size
    if can_take(plan, GLOBAL):
        return GLOBAL
    if not can_take(plan, DIRECT):
        return SCALAR
    cdef double most = 1.4 if w.out > lanes else 2.2  # The shorter the rows, the more it pays.
    if w.kernel == 2 and 2 * w.out <= lanes:
        most = 4.5
    if reads < most and w.kernel <= (4 if w.out > 4 else 8) and can_gather(plan):
        return GATHERED
    if not can_take(plan, TRANSPOSED_ROWS):
        return DIRECT
    # At stride 1 a row is pooled in whole vectors, except for the windows that are cut short.
    cdef idx cut = w.pad + w.pad_end, vectors = 1 if kind == POOL_ARGMAX else 2
    if kind == POOL_SUM_GRADIENT:
        cut = 2 * (w.kernel - 1) - cut
    if w.stride == 1 and is_pooled(w) and w.size >= lanes * max(vectors * cut, vectors - 1):
        return DIRECT
    cdef bint narrow = w.size < (3 if w.out < lanes else vectors) * lanes
    narrow &= slices >= lanes and is_pooled(&axis[1])
    if narrow and (kind != POOL_ARGMAX or axis[1].out > 1):
        return TRANSPOSED_PLANES
    return TRANSPOSED_ROWS if is_pooled(w) and slices * axis[1].out >= lanes else DIRECT


cdef inline int first_transposed(const PoolingSchedule* plan) noexcept nogil:
    """The tile axes from this one on are pooled with those before it in the lanes."""
    if plan.strategy == TRANSPOSED_ROWS:
        return AXIS_W
    return AXIS_H if plan.strategy == TRANSPOSED_PLANES else AXIS_LAST_C


cdef PoolingStep* add_step(
    PoolingSchedule* plan, PassKind kind, int axis=-1, int outermost=0
) noexcept nogil:
    cdef PoolingStep* step = &plan.steps[plan.step_count]
    step.kind, step.axis, step.outermost = kind, axis, outermost
    step.weighted, step.scales, plan.step_count = False, False, plan.step_count + 1
    return step


cdef inline bint is_one_long_row(
    const PoolingSchedule* plan, int i, const Axis* axis
) noexcept nogil:
    """Whether narrow rows are summed as one long row, which is faster than van Herk's method."""
    cdef idx width = plan.source_step[i]
    return (i == AXIS_W and width == plan.target_step[i] == plan.cells[<int>AXIS_LAST_C]
            and 4 * width <= 3 * plan.lanes and plan.pooling.kind != POOL_MAX
            and axis.stride == 1 and axis.kernel <= LONGEST_DIRECT)


cdef void add_pass(
    State* state, PoolingSchedule* plan, int i, Axis axis, PassKind kind=POOL_AXIS, int outermost=0
) noexcept nogil:
    """Adds the step that pools tile axis i."""
    cdef PoolingStep* step = add_step(plan, kind, i, outermost)
    cdef Divisor divisor = plan.pooling.divisor
    cdef double vectors = <double>(FEWEST_ROWS if outermost else plan.source_step[i]) / plan.lanes
    vectors = 0 if has_indices(plan.pooling) else max(vectors, 1.0 if axis.stride > 1 else 0.0)
    if is_one_long_row(plan, i, &axis) and not outermost:
        vectors = 0
    if plan.pooling.kind != POOL_SUM_GRADIENT:
        step.table = forward_axis(state, &axis, divisor, vectors)
    else:
        if not divides_evenly(&axis, divisor):
            step.table, step.scales = scaling_axis(state, &axis, divisor), True
            step, divisor = add_step(plan, kind, i, outermost), NO_DIVISOR
        step.table = gradient_axis(state, &axis, divisor, vectors)
    plan.tables[i], plan.cells[i] = &step.table, step.table.cells


cdef void list_steps(State* state, PoolingSchedule* plan) noexcept nogil:
    """Axes are pooled from T to W, which leaves the least to transpose.

    In a gradient each step enlarges the tile instead, so with transposed rows H comes last.
    """
    cdef const Pooling* pooling = plan.pooling
    cdef Axis* axis = &plan.used[0]
    cdef bint gradient = pooling.kind == POOL_SUM_GRADIENT
    cdef int i, split = first_transposed(plan)
    cdef bint h_last = gradient and split == AXIS_W
    for i in range(AXIS_T, split - h_last):
        if is_pooled(&axis[i - AXIS_T]):
            add_pass(state, plan, i, axis[i - AXIS_T])
    # Pooling the unused channel axis, of length 1, is a plain copy. That step is needed if there is
    # no other, and to give an argmax its scores before a transpose.
    if not plan.step_count and (has_indices(pooling) or split == AXIS_LAST_C):
        add_pass(state, plan, AXIS_PLANAR_C + AXIS_LAST_C - plan.channel_axis, sliding(1))
    if split != AXIS_LAST_C:
        add_step(plan, TRANSPOSE, -1, split)
        for i in range(split, AXIS_LAST_C):
            add_pass(state, plan, i, axis[i - AXIS_T], POOL_AXIS, split)
        add_step(plan, TRANSPOSE)
    if h_last and is_pooled(&axis[1]):
        add_pass(state, plan, AXIS_H, axis[1])

    # A gradient is weighted first, so that no weight meets the zeros between windows.
    i = 0 if gradient else plan.step_count - 1
    if plan.steps[i].kind == TRANSPOSE:
        i += 1 if gradient else -1
    plan.steps[i].weighted = pooling.weight != NULL
    if has_indices(pooling) or pooling.kind == POOL_SUM_CORRELATION:
        add_step(plan, STORE_ARGMAX if has_indices(pooling) else CORRELATE)
    elif plan.steps[plan.step_count - 1].kind != TRANSPOSE and (
        (plan.source_step[<int>AXIS_W] == 1) != (plan.target_step[<int>AXIS_W] == 1)
    ):
        add_step(plan, TRANSPOSE)  # The layout changes.


cdef inline double rows_in_tile(const PoolingSchedule* plan, int i, bint source) noexcept nogil:
    """The most rows along axis i that a tile reads or writes."""
    cdef const PoolAxis* table = plan.tables[i]
    cdef double cells = plan.tile[i]
    if not table:
        return cells
    if not source:
        return min(cells * table.period, table.out)
    cdef double stride = table.stride if table.stride else <double>table.size / table.out
    return min((cells - 1) * stride + table.span + (not table.stride), table.size)


cdef double largest_buffer(const PoolingSchedule* plan, double* work) noexcept nogil:
    """The most elements that a tile has in a buffer. `work` becomes the elements of all steps."""
    cdef double size[TILE_AXES]
    cdef double elements = 1, largest = 0
    cdef int n, i
    for i in range(TILE_AXES):
        size[i] = max(rows_in_tile(plan, i, True), 1)
        elements *= size[i]
    work[0] = elements
    for n in range(plan.step_count):
        i = plan.steps[n].axis
        if i >= 0 and not plan.steps[n].scales:
            elements = elements / size[i] * rows_in_tile(plan, i, False)
        work[0] += elements
        largest = max(largest, elements) if n + 1 < plan.step_count else largest
    return largest


cdef double cut_tiles(PoolingSchedule* plan, double* work) noexcept nogil:
    """Cuts the outermost axes first, so that a tile is made of long stretches of memory.

    Returns what largest_buffer does.
    """
    cdef const PoolAxis* table
    cdef idx least[TILE_AXES]
    cdef idx rows = 1
    cdef int i
    cdef double load, largest
    for i in range(TILE_AXES - 1, -1, -1):
        table = plan.tables[i]
        least[i], plan.tile[i], plan.tiles[i] = 1, plan.cells[i], 1
        if table != NULL and table.scanned_windows > 1:
            least[i] = table.scanned_windows
        elif table != NULL and table.stride and i != plan.steps[0].axis:
            # Earlier steps work twice on the rows that neighbouring tiles share.
            least[i] = max(OVERLAPS_IN_TILE * ((table.span - 1) // table.stride), 1)
        if i < first_transposed(plan) < AXIS_LAST_C:
            least[i], rows = round_up(least[i], ceil_div(FEWEST_ROWS, rows)), rows * plan.cells[i]
    least[<int>AXIS_LAST_C] = WIDEST_TILE
    plan.tile_count, largest = 1, largest_buffer(plan, work)
    for i in range(TILE_AXES):
        if plan.cells[i] <= 1:
            continue
        load = max(largest, work[0] / WORK_IN_TILE) * sizeof(real) / TILE_BYTES
        if load > 1:
            plan.tile[i] = max(<idx>(plan.cells[i] / load / least[i] + 0.5), 1) * least[i]
            plan.tile[i] = min(plan.tile[i], plan.cells[i])
        # The scores of a tile count through all its planes, which may lie far apart.
        if plan.pooling.kind == POOL_ARGMAX and i < AXIS_T and (
            (plan.tile[i] - 1) * plan.source_step[i] > (SCORED_POSITIONS - plan.extent) // 2
        ):
            plan.tile[i] = 1
        plan.tiles[i] = ceil_div(plan.cells[i], plan.tile[i])
        plan.tile_count *= plan.tiles[i]
        if plan.tiles[i] > 1:
            largest = largest_buffer(plan, work)
        if i > AXIS_N and (load <= 1 or plan.tile[i] > least[i]):
            break
    return largest


cdef void plan_tiles(State* state, PoolingSchedule* plan) noexcept nogil:
    """Lists the steps of every strategy but GATHERED, and reserves the workspace."""
    cdef const Pooling* pooling = plan.pooling
    cdef Axis plane = sliding(plan.volume, plan.volume)
    if plan.strategy == GLOBAL:
        plane.size, plan.cells[<int>AXIS_T], plan.cells[<int>AXIS_H] = plan.volume, 1, 1
        add_pass(state, plan, AXIS_W, plane,
                 FILL_PLANES if pooling.kind == POOL_SUM_GRADIENT else REDUCE_PLANES)
    else:
        list_steps(state, plan)
    if state.status:
        return
    cdef double work, largest = cut_tiles(plan, &work)
    cdef idx pieces = plan.tile_count
    work *= plan.tile_count
    plan.streams = plan.cells[<int>AXIS_N] * <double>sizeof(real) * (
        plan.source_step[<int>AXIS_N] + plan.target_step[<int>AXIS_N]) > LAST_CACHE_BYTES
    if plan.strategy == SCALAR:
        plan.step_count = 0
    if pooling.kind == POOL_SUM_CORRELATION:
        # One thread adds up the shares' totals, so each must stand for much more work than that.
        plan.totals_size = round_up(pooling.repeated, 16) + 16
        pieces = plan.shares = <idx>min(1 + work / (512 * plan.totals_size), pieces, MOST_SHARES)
        plan.totals = reserve(&plan.head.workspace, 2 * pieces * plan.totals_size, sizeof(double))
    work *= (3 if has_indices(pooling) else 1.5) / plan.lanes  # In cycles.
    plan.threads, plan.buffer_size = min(pieces, threads_for(state, work)), 0
    if plan.step_count > 1:  # An odd number of cache lines spreads the buffers over the sets.
        plan.buffer_size = round_up(<idx>min(largest + 1, 1e17), 32) + 16
    plan.buffers = reserve(&plan.head.workspace, plan.buffer_size,
                           plan.threads * (4 if has_indices(pooling) else 2) * sizeof(real))
