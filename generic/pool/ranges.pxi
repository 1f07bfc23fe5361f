"""The declarations of include/pool/ranges.h, and the tables of sliding and adaptive windows."""

from libc.string cimport memset

from .common cimport (
    IDX_MAX, Axis, Planes, State, Tensor, Window, idx, planes_of, real, scratch, times, within,
)


cdef extern from "pool/ranges.h" nogil:
    ctypedef struct Range:
        idx first, count

    ctypedef struct RangeAxis:
        idx size, out, dilation, longest
        const Range* range
        const real* factor
        idx kernel, stride, pad

    ctypedef enum Reduction:
        AVERAGE, SPREAD, MAXIMUM

    ctypedef struct Boxes:
        const real* x
        RangeAxis axis[3]
        const real* weight
        const real* bias
        idx channels

    ctypedef struct Strip:
        idx row, rows, begin, end, left, width, shift
        real* y
        real* room

    enum:
        ROOM_VECTORS, ROOM_MARGINS

    ctypedef void (*ReduceStrip)(const Boxes* boxes, const Strip* strip) noexcept nogil
    ctypedef void (*ReduceRuns)(real* y, const real* x, idx count, idx length,
                                real divisor) noexcept nogil

    ctypedef struct RangeKernels:
        idx lanes
        ReduceStrip reduce_strip[3]
        ReduceRuns sum_runs, max_runs, fill_runs
        void correlate(double* totals, const real* g, const real* x, idx count) nogil

    const RangeKernels* range_kernels(int isa)


cdef extern from "pool/taps.h" nogil:
    ctypedef struct Taps:
        idx first, count

    Taps taps_inside(const Axis* axis, idx output)


# What a window's sum is divided by.
cdef enum Divisor:
    NO_DIVISOR
    TAPS_IN_INPUT
    TAPS_IN_PADDING_TOO


cdef enum:
    ADAPTIVE = 0  # the kernel and stride of an axis whose outputs divide it among them
    SPARE_FACTORS = 16


cdef inline idx span_of(const Axis* axis) noexcept nogil:
    return (axis.kernel - 1) * axis.dilation + 1


cdef Window adaptive_window(State* state, const Planes* x, idx oheight, idx owidth) noexcept nogil:
    """Output o of m covers [floor(o*n/m), ceil((o + 1)*n/m)), which slides if m divides n."""
    cdef Window window
    cdef idx kernel
    cdef int i
    within(state, "owidth", owidth, 1, IDX_MAX)
    within(state, "oheight", oheight, 1, IDX_MAX)
    window.out = [1, max(oheight, 1), max(owidth, 1)]
    window.out_volume = times(window.out[1], window.out[2])
    for i in range(3):
        kernel = <idx>ADAPTIVE if x.size[i] % window.out[i] else x.size[i] // window.out[i]
        window.axis[i] = Axis(size=x.size[i], out=window.out[i], kernel=kernel, stride=kernel,
                              pad=0, pad_end=0, dilation=1)
    return window


cdef Window adaptive_window_of(
    State* state, const Planes* x, const Tensor* gradOutput
) noexcept nogil:
    cdef Planes y = planes_of(state, gradOutput, 2)
    return adaptive_window(state, x, y.size[1], y.size[2])


cdef void list_ranges(const Axis* axis, Range* ranges) noexcept nogil:
    cdef idx o, first, end = 0, rest = 0, whole, part
    cdef Taps taps
    if axis.kernel != ADAPTIVE:
        for o in range(axis.out):
            taps = taps_inside(axis, o)
            ranges[o] = Range(first=min(taps.first, axis.size), count=taps.count)
        return
    whole, part = axis.size // axis.out, axis.size % axis.out
    for o in range(axis.out):
        first, end, rest = end, end + whole, rest + part
        if rest >= axis.out:
            end, rest = end + 1, rest - axis.out
        ranges[o] = Range(first=first, count=end + (rest > 0) - first)


cdef void list_factors(
    const Axis* axis, const Range* ranges, Divisor divisor, real* factors
) noexcept nogil:
    cdef idx o, count = 1, previous = 1
    cdef real factor = 1
    for o in range(axis.out):
        if divisor == TAPS_IN_INPUT:
            count = ranges[o].count
        elif divisor == TAPS_IN_PADDING_TOO:
            count = min(axis.kernel, axis.size + 2 * axis.pad - o * axis.stride)
        if count != previous:
            factor, previous = 1.0 / count, count
        factors[o] = factor
    memset(factors + axis.out, 0, SPARE_FACTORS * sizeof(real))


cdef void list_windows_over(const Axis* axis, const Range* ranges, Range* windows) noexcept nogil:
    """For each input, the windows that hold it."""
    cdef idx i, first = 0, stop = 0
    for i in range(axis.size):
        while stop < axis.out and ranges[stop].first <= i:
            stop += 1
        while first < stop and ranges[first].first + ranges[first].count <= i:
            first += 1
        windows[i] = Range(first=first, count=stop - first)


cdef void tabulate(
    State* state, Boxes* boxes, const Window* window, Reduction reduction, Divisor divisor
) noexcept nogil:
    """Sets the axes of boxes that have no weights. SPREAD goes from outputs to inputs."""
    cdef const Axis* axis
    cdef RangeAxis* table
    cdef Range* ranges
    cdef idx o, count, longest
    cdef int i
    boxes.weight, boxes.bias, boxes.channels = NULL, NULL, 1
    for i in range(3):
        axis = &window.axis[i]
        table = &boxes.axis[i]
        count = axis.out + (axis.size if reduction == SPREAD else 0)
        ranges = <Range*>scratch(state, count + axis.out // 2 + SPARE_FACTORS, sizeof(Range))
        if state.status:
            return
        table[0] = RangeAxis(
            size=axis.size, out=axis.out, dilation=axis.dilation, longest=0, range=ranges,
            factor=<real*>(ranges + count), kernel=axis.kernel, stride=axis.stride, pad=axis.pad)
        list_ranges(axis, ranges)
        list_factors(axis, ranges, divisor, <real*>(ranges + count))
        if reduction == SPREAD:
            list_windows_over(axis, ranges, ranges + axis.out)
            table.size, table.out, table.range = axis.out, axis.size, ranges + axis.out
        longest = 0
        for o in range(table.out):
            longest = max(longest, table.range[o].count)
        table.longest = longest
