"""Takes a tile through the steps of its plan."""

from libc.math cimport isinf
from libc.string cimport memset

from .common cimport idx, real
from .pooling cimport ADAPTIVE, POOL_ARGMAX, POOL_ARGMAX_TAP, POOL_MAX, Pooling
from .reorder cimport reorder_kernels

include "schedule.pxi"
include "window_lists.pxi"
include "windows.pxi"


# The part of an array that a tile covers.
cdef struct TileView:
    real* data
    idx first[TILE_AXES]
    idx size[TILE_AXES]
    idx step[TILE_AXES]


# A step on its way through one tile.
cdef struct StepCall:
    const PoolingJob* job
    const PoolingStep* step
    PoolPass call
    TileLoop loops[TILE_AXES]  # Those that the kernel leaves to its caller, innermost first.
    int loop_count
    double* totals


cdef void list_loops(
    StepCall* s, const TileView* x, const TileView* y, const idx* z
) noexcept nogil:
    """Lists the axes that the step does not pool, and merges those that continue each other."""
    cdef TileLoop* last = NULL
    cdef int i = s.step.outermost, _
    s.loop_count = 0
    for _ in range(TILE_AXES):
        i = i - 1 if i else TILE_AXES - 1
        if i == s.step.axis or y.size[i] == 1:
            continue
        if last and (x.step[i] == last.count * last.x and y.step[i] == last.count * last.y
                     and z[i] == last.count * last.z):
            last.count *= y.size[i]
        else:
            last = &s.loops[s.loop_count]
            last[0] = TileLoop(count=y.size[i], x=x.step[i], y=y.step[i], z=z[i])
            s.loop_count += 1


cdef inline TileLoop take_loop(StepCall* s, idx x, idx y, bint without_z=False) noexcept nogil:
    """Removes and returns the innermost loop with these steps, where 0 stands for any.

    If there is none, returns a loop of one iteration.
    """
    cdef TileLoop loop
    cdef int i, j
    for i in range(s.loop_count):
        loop = s.loops[i]
        if (not x or loop.x == x) and (not y or loop.y == y) and not (loop.z and without_z):
            s.loop_count -= 1
            for j in range(i, s.loop_count):
                s.loops[j] = s.loops[j + 1]
            return loop
    return TileLoop(count=1, x=0, y=0, z=0)


cdef void call_kernel(StepCall* s, int depth, const real* x, real* y, idx z) noexcept nogil:
    """Calls the step's kernel in each iteration of the first `depth` loops."""
    cdef const PoolingSchedule* plan = s.job.plan
    cdef const TileLoop* loop = &s.loops[0] + depth - 1
    cdef PoolPass* call = &s.call
    cdef idx i
    if depth:
        for i in range(loop.count):
            call_kernel(s, depth - 1, x + i * loop.x, y + i * loop.y, z + i * loop.z)
    elif s.step.kind == TRANSPOSE:
        for i in range(2 if call.gap else 1):
            reorder_kernels(plan.isa).transpose(
                y + i * call.gap, call.columns.y, x + i * call.gap, call.matrices.x,
                call.matrices.count, call.columns.count, NULL)
    else:
        call.x, call.y, call.weight = x, y, NULL
        if s.step.weighted:
            call.weight, call.bias = plan.pooling.weight + z, plan.pooling.bias + z
        elif s.step.kind == STORE_ARGMAX:
            call.indices, call.position = s.job.indices + (y - s.job.target), z
        elif s.step.kind == CORRELATE:
            call.products, call.sums = s.totals + z, s.totals + plan.totals_size + z
        separable_kernels(plan.isa).run[<int>s.step.kind](call)


cdef void run_step(StepCall* s, const TileView* x, const TileView* y) noexcept nogil:
    """Gives the kernel the loops that suit it, and goes through the others."""
    cdef const PoolingSchedule* plan = s.job.plan
    cdef PassKind kind = s.step.kind
    cdef int i = s.step.axis, c = plan.channel_axis
    cdef idx[TILE_AXES] z = [0, 0, 0, 0, 0, 0]
    cdef idx z_first = 0, x_first = 0, y_first = 0, spacing = 1
    if s.step.weighted or kind == CORRELATE:
        z[c], z_first = 1, y.first[c]
    elif kind == STORE_ARGMAX and s.call.origin:
        z[<int>AXIS_N] = plan.source_step[<int>AXIS_N]
        z[<int>AXIS_PLANAR_C] = plan.source_step[<int>AXIS_PLANAR_C]
        s.call.spacing = plan.source_step[<int>AXIS_W]
    elif s.call.operation == PASS_FIRST_ARGMAX and s.call.origin and c == AXIS_PLANAR_C:
        spacing = x.step[<int>AXIS_W]
    list_loops(s, x, y, &z[0])
    if kind != REDUCE_PLANES and kind != FILL_PLANES:
        s.call.columns = take_loop(s, spacing, kind != TRANSPOSE, kind == STORE_ARGMAX)
    s.call.matrices = take_loop(s, 0, kind == TRANSPOSE)
    if i >= 0:
        s.call.axis, s.call.x_row, s.call.y_row = &s.step.table, x.step[i], y.step[i]
        x_first, y_first = x.first[i] * x.step[i], y.first[i] * y.step[i]
    call_kernel(s, s.loop_count, x.data - x_first, y.data - y_first, z_first)


cdef inline void view_array(TileView* view, const real* array, const idx* step) noexcept nogil:
    cdef int i
    view.data = <real*>array
    for i in range(TILE_AXES):
        view.step[i] = step[i]
        view.data += view.first[i] * step[i]


cdef inline void view_buffer(TileView* view, real* buffer, int outermost) noexcept nogil:
    cdef idx step = 1
    cdef int i = outermost, _
    view.data = buffer
    for _ in range(TILE_AXES):
        i = i - 1 if i else TILE_AXES - 1
        view.step[i], step = step, step * view.size[i]


cdef void redo_infinite_maxima(
    const PoolingJob* job, const idx* begin, const idx* end, int i, RowRange* taps, idx plane,
    idx output,
) noexcept nogil:
    """Works out a tile's infinite maxima by the definition, or all of them for SCALAR.

    It recurses over the tile's axes from i on. `plane` and `output` are the offsets so far in the
    source and the target, and `taps` holds the window along each spatial axis so far.
    """
    cdef const PoolingSchedule* plan = job.plan
    cdef const idx* step = &plan.source_step[0]
    cdef idx o
    if i == TILE_AXES:
        if plan.strategy == SCALAR or isinf(job.target[output]):
            argmax_of_window(job.source + plane, &step[<int>AXIS_T], plan.axis, taps,
                             job.target + output, job.indices + output)
            job.indices[output] -= taps[2].first if plan.pooling.kind == POOL_ARGMAX_TAP else 0
        return
    cdef bint spatial = AXIS_T <= i <= AXIS_W
    for o in range(begin[i], end[i]):
        if spatial and plan.axis[i - AXIS_T].kernel == ADAPTIVE:
            taps[i - AXIS_T] = source_rows(plan.tables[i], o, o + 1)
        elif spatial:
            taps[i - AXIS_T] = sliding_window(&plan.axis[i - AXIS_T], o)
        redo_infinite_maxima(job, begin, end, i + 1, taps, plane + (0 if spatial else o * step[i]),
                             output + o * plan.target_step[i])


cdef void start_call(
    StepCall* s, const PoolingJob* job, const TileView* source, double* totals
) noexcept nogil:
    """Sets what all the steps of a tile share."""
    cdef const PoolingSchedule* plan = job.plan
    cdef const Pooling* pooling = plan.pooling
    cdef int c = plan.channel_axis
    s.job, s.totals, s.call.needs_redo = job, totals, plan.strategy == SCALAR
    s.call.operation = PASS_MAX if pooling.kind == POOL_MAX else PASS_SUM
    s.call.repeated = pooling.repeated * (pooling.repeated > plan.cells[c] == plan.tile[c])
    s.call.gap, s.call.origin, s.call.spacing, s.call.streams = 0, NULL, 1, plan.streams
    if has_indices(pooling):
        s.call.operation, s.call.gap = PASS_FIRST_ARGMAX, 2 * plan.buffer_size
    if pooling.kind == POOL_ARGMAX:
        s.call.origin = (job.source + source.first[<int>AXIS_N] * source.step[<int>AXIS_N]
                         + source.first[c] * source.step[c])


cdef void pool_tile(const PoolingJob* job, idx number, int worker, double* totals) noexcept nogil:
    cdef const PoolingSchedule* plan = job.plan
    cdef idx begin[TILE_AXES]
    cdef idx end[TILE_AXES]
    cdef TileView x, y
    cdef RowRange rows
    cdef RowRange taps[3]
    cdef StepCall s
    cdef int i, n
    locate_tile(plan, number, &begin[0], &end[0])
    for i in range(TILE_AXES):
        rows = RowRange(first=begin[i], count=end[i] - begin[i])
        if plan.tables[i]:
            rows = source_rows(plan.tables[i], begin[i], end[i])
        y.first[i], y.size[i] = rows.first, rows.count
    view_array(&y, job.source + plan.used_start, &plan.used_step[0])
    start_call(&s, job, &y, totals)
    cdef real* buffers = <real*>(job.workspace + plan.buffers)
    buffers += worker * (2 * plan.buffer_size + s.call.gap)
    for n in range(plan.step_count):
        s.step = &plan.steps[n]
        x, i, s.call.wanted = y, s.step.axis, 0
        if s.step.scales:
            s.call.begin, s.call.end = x.first[i], x.first[i] + x.size[i]
        elif i >= 0:
            s.call.begin, s.call.end = begin[i], end[i]
            rows = target_rows(&s.step.table, begin[i], end[i])
            y.first[i], y.size[i] = rows.first, rows.count
        if n + 1 == plan.step_count or totals:
            view_array(&y, job.target, &plan.target_step[0])
        if n + 2 == plan.step_count and totals:  # The correlation that follows reads gradOutput.
            s.call.wanted = y.data - (buffers + n % 2 * plan.buffer_size)
        if n + 1 < plan.step_count:
            view_buffer(&y, buffers + n % 2 * plan.buffer_size, s.step.outermost)
        run_step(&s, &x, &y)
        s.call.streams = False
        if s.call.gap:
            s.call.operation = PASS_ARGMAX
    if s.call.needs_redo:
        redo_infinite_maxima(job, &begin[0], &end[0], 0, &taps[0], 0, 0)


cdef void pool_piece(const void* context, idx piece, int worker) noexcept nogil:
    pool_tile(<const PoolingJob*>context, piece, worker, NULL)


cdef void correlate_share(const void* context, idx share, int worker) noexcept nogil:
    cdef const PoolingJob* job = <const PoolingJob*>context
    cdef const PoolingSchedule* plan = job.plan
    cdef double* totals = <double*>(job.workspace + plan.totals) + 2 * share * plan.totals_size
    cdef idx tile
    memset(totals, 0, 2 * plan.totals_size * sizeof(double))
    for tile in range(plan.tile_count * share // plan.shares,
                      plan.tile_count * (share + 1) // plan.shares):
        pool_tile(job, tile, worker, totals)
