"""Where the windows of one axis lie, as the tables that include/pool/separable.h defines."""

from .common cimport Axis, State, ceil_div, idx, real, scratch
from .pooling cimport ADAPTIVE, NO_DIVISOR, TAPS_IN_INPUT, TAPS_IN_PADDING_TOO, Divisor


cdef extern from "pool/separable.h" nogil:
    ctypedef struct WindowRun:
        idx cell, cells, first, taps, row, copies
        real factor

    ctypedef struct PoolAxis:
        idx size, out, cells, stride, pad, span, dilation, period, skip, scanned_windows
        idx run_count
        WindowRun* runs


cdef enum:
    # Van Herk's method pays from so many overlapping windows on, or twice as many where a row is a
    # single vector. On 22 random temporal layers, 3 and 12 both measure 4 to 6% slower.
    FEWEST_SCANNED = 6


# The `count` rows from `first` on. The taps of a window lie a dilation apart.
cdef struct RowRange:
    idx first, count


cdef inline idx span_of(const Axis* axis) noexcept nogil:
    return (axis.kernel - 1) * axis.dilation + 1


cdef inline RowRange taps_inside(idx first, idx taps, idx dilation, idx size) noexcept nogil:
    """What is left of a window without the taps outside [0, size)."""
    cdef idx skipped
    if first < 0:
        skipped = -first if dilation == 1 else ceil_div(-first, dilation)
        first, taps = first + skipped * dilation, taps - skipped
    if first + (taps - 1) * dilation >= size:
        taps = size - first if dilation == 1 else ceil_div(size - first, dilation)
    return RowRange(first=first, count=max(taps, 0))


cdef inline RowRange sliding_window(const Axis* axis, idx o) noexcept nogil:
    return taps_inside(o * axis.stride - axis.pad, axis.kernel, axis.dilation, axis.size)


cdef inline real factor_of(const Axis* axis, idx o, Divisor divisor) noexcept nogil:
    cdef idx padding = axis.pad + axis.pad_end if divisor == TAPS_IN_PADDING_TOO else 0
    cdef idx first = o * axis.stride - (0 if padding else axis.pad)
    if divisor == NO_DIVISOR:
        return 1
    return 1.0 / max(taps_inside(first, axis.kernel, axis.dilation, axis.size + padding).count, 1)


cdef inline bint divides_evenly(const Axis* axis, Divisor divisor) noexcept nogil:
    """Whether all windows have the same divisor."""
    if axis.kernel == ADAPTIVE:
        return divisor == NO_DIVISOR
    cdef idx end = (axis.out - 1) * axis.stride - axis.pad + span_of(axis)
    if divisor == TAPS_IN_INPUT:
        return not axis.pad and end <= axis.size
    return divisor == NO_DIVISOR or end <= axis.size + axis.pad_end


cdef inline PoolAxis plain_axis(idx size, idx out) noexcept nogil:
    """One cell for each target row, which reads the source row of the same number."""
    return PoolAxis(size=size, out=out, cells=out, stride=1, pad=0, span=1, dilation=1,
                    period=1, skip=0, scanned_windows=1, run_count=0, runs=NULL)


cdef void scan_if_faster(PoolAxis* table, double vectors) noexcept nogil:
    """Turns van Herk's method on where it pays. `vectors` is the length of a row, in vectors."""
    cdef idx windows = min(ceil_div(table.span, table.stride), table.cells)
    if table.dilation == 1 and windows * min(vectors, 2) >= 2 * FEWEST_SCANNED:
        table.scanned_windows = windows


cdef void list_runs(
    PoolAxis* table, idx kernel, idx pad, RowRange rows, const Axis* axis, Divisor divisor
) noexcept nogil:
    """Lists windows that start at cell * stride - pad, and that go to these rows of their cells."""
    cdef idx cell = 0, cells, first, row, reach = (kernel - 1) * table.dilation + 1
    cdef RowRange taps, copies
    while cell < table.cells and rows.count:
        first, row = cell * table.stride - pad, cell * table.period - table.skip + rows.first
        taps = taps_inside(first, kernel, table.dilation, table.size)
        copies, cells = taps_inside(row, rows.count, 1, table.out), 1
        if table.scanned_windows > 1 and taps.count:
            taps, reach = RowRange(first=first, count=kernel), 1
        if taps.count == kernel and copies.count == rows.count:  # Whole ones follow, up to an end.
            cells += min((table.size - first - reach) // table.stride if kernel else table.cells,
                         (table.out - row - rows.count) // table.period)
        if copies.count:
            table.runs[table.run_count] = WindowRun(
                cell=cell, cells=cells, first=taps.first, taps=taps.count, row=copies.first,
                copies=copies.count, factor=factor_of(axis, min(cell, axis.out - 1), divisor))
            table.run_count += 1
        cell += cells


cdef WindowRun* allocate_runs(State* state, const PoolAxis* table, idx lists) noexcept nogil:
    """A list has a run for each window that is cut short or empty, and a few more."""
    cdef idx beyond = (table.cells - 1) * table.stride - table.pad - table.size
    cdef idx cut = 0 if table.scanned_windows > 1 else 2 * table.span
    cut = (cut + max(table.pad - table.span, 0) + max(beyond, 0)) // table.stride
    return <WindowRun*>scratch(state, lists * min(table.cells, cut + 12), sizeof(WindowRun))


cdef PoolAxis adaptive_axis(State* state, const Axis* axis, Divisor divisor) noexcept nogil:
    cdef PoolAxis table = plain_axis(axis.size, axis.out)
    cdef idx whole = axis.size // axis.out, part = axis.size % axis.out, end = 0, rest = 0, o
    cdef idx first, taps
    table.stride, table.span, table.run_count = 0, whole + 2, axis.out
    table.runs = <WindowRun*>scratch(state, axis.out, sizeof(WindowRun))
    for o in range(axis.out if table.runs else 0):
        first, end, rest = end, end + whole, rest + part
        if rest >= axis.out:
            end, rest = end + 1, rest - axis.out
        taps = end + (rest > 0) - first
        table.runs[o] = WindowRun(cell=o, cells=1, first=first, taps=taps, row=o, copies=1,
                                  factor=1 if divisor == NO_DIVISOR else 1.0 / taps)
    return table


cdef PoolAxis forward_axis(
    State* state, const Axis* axis, Divisor divisor, double vectors
) noexcept nogil:
    """The table of a forward pass. `vectors` is as in scan_if_faster, and 0 turns scans off."""
    if axis.kernel == ADAPTIVE:
        return adaptive_axis(state, axis, divisor)
    cdef PoolAxis table = plain_axis(axis.size, axis.out)
    table.stride, table.pad = axis.stride, axis.pad
    table.span, table.dilation = span_of(axis), axis.dilation
    scan_if_faster(&table, vectors if divides_evenly(axis, divisor) else 0)
    table.runs = allocate_runs(state, &table, 1)
    if table.runs:
        list_runs(&table, axis.kernel, axis.pad, RowRange(first=0, count=1), axis, divisor)
    return table


cdef PoolAxis scaling_axis(State* state, const Axis* axis, Divisor divisor) noexcept nogil:
    """Divides each output by its window's divisor."""
    cdef PoolAxis windows = forward_axis(state, axis, divisor, 0)
    cdef PoolAxis table = plain_axis(axis.out, axis.out)
    cdef idx i
    table.runs, table.run_count, table.stride = windows.runs, windows.run_count, windows.stride > 0
    for i in range(table.run_count if table.runs else 0):
        table.runs[i].first, table.runs[i].taps = table.runs[i].cell, 1
    return table


cdef PoolAxis adaptive_gradient_axis(State* state, const Axis* axis) noexcept nogil:
    """Lists for each input the outputs whose windows hold it."""
    cdef const WindowRun* windows = adaptive_axis(state, axis, NO_DIVISOR).runs
    cdef PoolAxis table = plain_axis(axis.out, axis.size)
    cdef idx i, first = 0, stop = 0
    table.stride, table.span, table.run_count = 0, axis.out // axis.size + 2, axis.size
    table.runs = <WindowRun*>scratch(state, axis.size, sizeof(WindowRun))
    for i in range(axis.size if table.runs else 0):
        while stop < axis.out and windows[stop].first <= i:
            stop += 1
        while windows[first].first + windows[first].taps <= i:
            first += 1
        table.runs[i] = WindowRun(cell=i, cells=1, first=first, taps=stop - first, row=i, copies=1,
                                  factor=1)
    return table


cdef PoolAxis gradient_axis(
    State* state, const Axis* axis, Divisor divisor, double vectors
) noexcept nogil:
    """The transpose of forward_axis, for windows that all have the same divisor.

    A cell is one stride of the padded input. With kernel = whole * stride + rest, all of cell q
    lies in the `whole` windows up to window q, and its first `rest` rows lie in one more. Each of
    the two parts is thus a pooling of gradOutput at stride 1.
    """
    if axis.kernel == ADAPTIVE:
        return adaptive_gradient_axis(state, axis)
    cdef PoolAxis table = plain_axis(axis.out, axis.size)
    cdef idx whole = axis.kernel // axis.stride, rest = axis.kernel % axis.stride
    cdef idx in_padding = axis.pad // axis.stride  # These cells are left out.
    table.period, table.skip, table.span = axis.stride, axis.pad % axis.stride, whole + (rest > 0)
    table.pad = table.span - 1 - in_padding
    table.cells = ceil_div(axis.size + table.skip, axis.stride)
    scan_if_faster(&table, vectors)
    table.runs = allocate_runs(state, &table, 2)
    if table.runs:
        list_runs(&table, whole + 1, whole - in_padding, RowRange(first=0, count=rest), axis,
                  divisor)
        list_runs(&table, whole, whole - 1 - in_padding,
                  RowRange(first=rest, count=axis.stride - rest), axis, divisor)
    return table


cdef inline RowRange source_rows(const PoolAxis* table, idx begin, idx end) noexcept nogil:
    """The rows that cells [begin, end) read."""
    cdef idx first = begin * table.stride - table.pad
    cdef idx stop = (end - 1) * table.stride - table.pad + table.span
    if not table.stride:
        first, stop = table.runs[begin].first, table.runs[end - 1].first + table.runs[end - 1].taps
    return taps_inside(first, stop - first, 1, table.size)


cdef inline RowRange target_rows(const PoolAxis* table, idx begin, idx end) noexcept nogil:
    cdef idx first = begin * table.period - table.skip
    return taps_inside(first, (end - begin) * table.period, 1, table.out)
