"""Average pooling, its gradient, and max pooling without indices.

A piece of work is a strip of output rows, or some whole planes if each gives one output. The order
of a sum depends on the shapes alone.
"""

from .common cimport (
    Axis, Planes, State, Tensor, Window, ceil_div, idx, real, reals, round_up, scratch, threads_for,
    times,
)
from .overflow cimport for_each_watched

include "ranges.pxi"


cdef enum:
    STRIP_BYTES = 2 << 10  # of a row, so that a vector's worth of rows stays in L1
    RUN_LENGTH = 1 << 14  # a few large planes are reduced in parts of this length
    FEW_PLANES = 64


cdef struct Strips:
    const RangeKernels* kernels
    Boxes boxes
    Reduction reduction
    real* y
    idx rows, height, bands  # output rows in all and in a strip, and strips down them
    idx width, columns  # output columns in a strip, and strips side by side
    # A long row is tabulated without `skipped` of its middle windows, which are all alike.
    idx skipped
    idx edge  # output columns that the padding may affect
    real* rooms
    idx room_size


cdef struct Runs:
    ReduceRuns reduce
    const real* x
    real* y
    idx count, length, group
    bint fills  # x has one element for each run, rather than y
    idx parts  # in a run
    real divisor


cdef double cycles_for(const Strips* job) noexcept nogil:
    cdef const RangeAxis* axis = &job.boxes.axis[0]
    cdef double down = 1.0 * axis[2].size * (2 + axis[0].longest * axis[1].longest)
    cdef double across = axis[2].out * (2.0 + axis[2].longest)
    return max(job.rows, 2) * (20 + (down + across) / job.kernels.lanes)


cdef void cut_rows(Strips* job, const Axis* w) noexcept nogil:
    cdef bint spreads = job.reduction == SPREAD
    cdef idx source = w.out if spreads else w.size, target = w.size if spreads else w.out
    cdef idx span = min(span_of(w), w.size), reach = span
    job.width, job.columns, job.skipped = target, 1, 0
    if w.kernel == ADAPTIVE:
        reach = source // target + 2
    elif spreads:
        reach = ceil_div(span, w.stride)
    reach = max(<idx>(STRIP_BYTES // sizeof(real)), 4 * reach)
    if max(source, target) <= reach:
        return
    job.width = ceil_div(target, max(source // reach, target // (4 * reach), 1))
    if job.width > job.kernels.lanes:
        job.width = round_up(job.width, 2 * job.kernels.lanes)
    job.columns = ceil_div(target, job.width)
    if w.kernel != ADAPTIVE:
        job.edge = span if spreads else ceil_div(span, w.stride)
        reach = job.width * (1 if spreads else w.stride) + 4 * (span + w.stride)
        job.skipped = max(w.size - reach, 0) // w.stride


cdef int plan_strips(
    State* state, Strips* job, const Tensor* input, real* y, idx planes, const Window* window,
    Reduction reduction, Divisor divisor, double effort=1,
) noexcept nogil:
    """Returns the number of threads, for a kernel that takes `effort` times as long as a sum."""
    job.kernels, job.reduction, job.y = range_kernels(state.isa), reduction, y
    job.boxes.x = reals(input)
    cut_rows(job, &window.axis[2])
    cdef Window shortened = window[0]
    shortened.axis[2].size -= job.skipped * window.axis[2].stride
    shortened.axis[2].out -= job.skipped
    tabulate(state, &job.boxes, &shortened, reduction, divisor)
    if state.status:
        return 1
    cdef RangeAxis* w = &job.boxes.axis[2]
    cdef idx lanes = job.kernels.lanes, widest = 0, column
    cdef Strip strip
    w.size += job.skipped * (1 if reduction == SPREAD else w.stride)
    w.out += job.skipped * (w.stride if reduction == SPREAD else 1)
    for column in range(job.columns):
        place_columns(job, &strip, column)
        widest = max(widest, strip.width)
    job.rows = planes * job.boxes.axis[0].out * job.boxes.axis[1].out
    cdef int threads = threads_for(state, effort * cycles_for(job))
    job.height, job.bands = job.rows, 1
    if threads > 1 or job.columns > 1:
        job.height = round_up(ceil_div(job.rows, 8 * threads), lanes) if job.columns == 1 else 32
        job.bands = ceil_div(job.rows, job.height)
    threads = min(threads, job.bands * job.columns)
    job.room_size = (ROOM_VECTORS * widest + ROOM_MARGINS) * lanes
    job.rooms = <real*>scratch(state, times(threads, job.room_size), sizeof(real))
    return threads


cdef idx place_columns(const Strips* job, Strip* strip, idx column) noexcept nogil:
    """Returns where the tables' output column 0 lies in a row."""
    cdef const RangeAxis* w = &job.boxes.axis[2]
    cdef idx o, left = w.size, right = 0
    strip.begin, strip.end = column * job.width, min((column + 1) * job.width, w.out)
    cdef idx step = w.stride if job.reduction == SPREAD else 1, windows = 0
    if job.skipped:
        windows = min(max(strip.begin - job.edge, 0) // step, job.skipped)
    strip.shift = windows * (1 if job.reduction == SPREAD else w.stride)
    strip.begin, strip.end = strip.begin - windows * step, strip.end - windows * step
    # With dilation, a window that is cut short may start after the next one.
    for o in range(strip.begin, strip.end if w.dilation > 1 else strip.begin + 1):
        left = min(left, w.range[o].first)
    for o in range(strip.begin if w.dilation > 1 else strip.end - 1, strip.end):
        right = max(right, w.range[o].first + (w.range[o].count - 1) * w.dilation + 1)
    strip.left, strip.width = left, max(right - left, 0)
    return windows * step


cdef Strip strip_of(const Strips* job, idx piece, int worker) noexcept nogil:
    cdef Strip strip
    cdef idx shift = place_columns(job, &strip, piece % job.columns)
    strip.row = piece // job.columns * job.height
    strip.rows = min(job.height, job.rows - strip.row)
    strip.y = job.y + strip.row * job.boxes.axis[2].out + shift
    strip.room = job.rooms + worker * job.room_size
    return strip


cdef void reduce_strip_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Strips* job = <const Strips*>context
    cdef Strip strip = strip_of(job, piece, worker)
    job.kernels.reduce_strip[<int>job.reduction](&job.boxes, &strip)


cdef void reduce_runs_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Runs* job = <const Runs*>context
    cdef idx run = piece // job.parts * job.group, part = piece % job.parts
    cdef idx count = min(job.group, job.count - run), start = part * RUN_LENGTH
    cdef idx length = job.length if job.parts == 1 else min(<idx>RUN_LENGTH, job.length - start)
    if job.fills:
        job.reduce(job.y + run * job.length + start, job.x + run, count, length, job.divisor)
    else:
        job.reduce(job.y + run * job.parts + part, job.x + run * job.length + start, count, length,
                   job.divisor if job.parts == 1 else 1)


cdef void pool_whole_planes(
    State* state, const real* x, real* y, idx planes, idx volume, Reduction reduction
) noexcept nogil:
    cdef const RangeKernels* kernels = range_kernels(state.isa)
    cdef int threads = threads_for(state, planes * (5 + volume * sizeof(real) / 24.0))
    cdef Runs job = Runs(reduce=kernels.sum_runs, x=x, y=y, count=planes, length=volume, group=1,
                         fills=reduction == SPREAD, parts=1, divisor=volume)
    if reduction != AVERAGE:
        job.reduce = kernels.fill_runs if job.fills else kernels.max_runs
    if planes < FEW_PLANES and volume > RUN_LENGTH:
        job.parts = ceil_div(volume, RUN_LENGTH)
        job.y = y if job.fills else <real*>scratch(state, planes * job.parts, sizeof(real))
    else:
        job.group = ceil_div(planes, 8 * threads) if threads > 1 else planes
    if state.status:
        return
    for_each_watched(reduce_runs_piece, &job, ceil_div(planes, job.group) * job.parts, threads)
    if job.y != y:
        job.reduce(y, job.y, planes, job.parts, job.divisor)


cdef bint covers_the_plane(const Window* window) noexcept nogil:
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &window.axis[i]
        if axis.out > 1 or axis.pad or axis.kernel < axis.size or axis.dilation > 1:
            return False
    return True


cdef Window with_long_rows(const Window* window) noexcept nogil:
    """Moves trailing axes of length 1 to the front, which changes no position."""
    cdef Window turned = window[0]
    cdef int i, shift = 0
    while shift < 2 and window.axis[2 - shift].size == window.out[2 - shift] == 1:
        shift += 1
    for i in range(3):
        turned.axis[(i + shift) % 3], turned.out[(i + shift) % 3] = window.axis[i], window.out[i]
    return turned


cdef void pool_ranges(
    State* state, const Planes* x, const Window* window, const Tensor* source, Tensor* target,
    Reduction reduction, Divisor divisor, const real* weight=NULL, const real* bias=NULL,
) noexcept nogil:
    """Fills a target of the right shape. `x` is the shape of the pooling's input."""
    if state.status or not target.count:
        return
    cdef idx planes = x.batch * x.planes
    if covers_the_plane(window) and not weight:
        pool_whole_planes(state, reals(source), reals(target), planes, x.volume, reduction)
        return
    cdef Strips job
    cdef Window turned = with_long_rows(window)
    cdef int threads = plan_strips(state, &job, source, reals(target), planes, &turned, reduction,
                                   divisor)
    job.boxes.weight, job.boxes.bias, job.boxes.channels = weight, bias, x.planes
    if not state.status:
        for_each_watched(reduce_strip_piece, &job, job.bands * job.columns, threads)
