"""Turns a rule into an axis's taps, and the taps along W into the tables of each kernel."""

from libc.string cimport memset

from .common cimport IDX_MAX, State, ceil_div, idx, real, round_up, scratch, times
from .resample cimport LINEAR_CORNERS, LINEAR_EDGES, NEAREST, REFLECT, ResampleRule, TapTable


cdef extern from "sample/resample.h" nogil:
    ctypedef struct ResampleTaps:
        idx size, source_size
        idx* start
        idx* at
        real* weight

    ctypedef struct PadSegment:
        idx padded, plain, count

    ctypedef struct ColumnStrip:
        idx left, right, first, stop

    ctypedef struct Resampling:
        const real* source
        real* result
        ResampleTaps t, h
        idx width, source_width, depth, channels, pixel, source_pixel
        bint prefetches, mirrored
        PadSegment margins[2]
        PadSegment middle
        idx* column
        real* weight
        real* pair_weights[2]

    enum:
        RESAMPLE_LANES


# The map along one axis, from a length of `size` to one of `out`.
cdef struct AxisMap:
    ResampleRule rule
    idx size, out, pad
    const TapTable* table  # NULL unless the rule is TABULATED


cdef ResampleTaps new_taps(State* state, idx size, idx source_size, idx count) noexcept nogil:
    return ResampleTaps(size=size, source_size=source_size,
                        start=<idx*>scratch(state, size + 2, sizeof(idx)),
                        at=<idx*>scratch(state, count, sizeof(idx)),
                        weight=<real*>scratch(state, count, sizeof(real)))


cdef void fill_linear(ResampleTaps taps, bint corners) noexcept nogil:
    """Output o lies at whole + rest / unit, in integers, so that no position is rounded.

    An output that falls on a pixel has one tap, which keeps a neighbour's NaN or inf out of it.
    """
    cdef idx n = taps.source_size, m = taps.size, k = 0, o
    cdef idx unit = max(m - 1, 1) if corners else 2 * m, step = n - 1 if corners else 2 * n
    cdef idx first = unit if corners else unit + n - m  # a pixel further on, to be positive
    cdef idx whole = first // unit - 1, rest = first % unit
    cdef idx whole_step = step // unit, rest_step = step % unit
    cdef double inverse = 1.0 / unit
    for o in range(m):
        taps.start[o] = k
        if rest and 0 <= whole < n - 1:
            taps.at[k], taps.weight[k] = whole, (unit - rest) * inverse
            taps.at[k + 1], taps.weight[k + 1] = whole + 1, rest * inverse
            k += 2
        else:
            taps.at[k], taps.weight[k] = max(whole, 0), 1
            k += 1
        whole, rest = whole + whole_step, rest + rest_step
        if rest >= unit:
            whole, rest = whole + 1, rest - unit
    taps.start[m] = k


cdef inline idx padding_source(idx position, idx n, bint mirrored) noexcept nogil:
    cdef idx inside = min(max(position, 0), n - 1)
    return 2 * inside - position if mirrored else inside


cdef void fill_copies(ResampleTaps taps, ResampleRule rule, idx pad) noexcept nogil:
    """Gives each output the one tap of padding or of nearest-neighbour upsampling."""
    cdef idx o, pixel = 0, copies = 0
    cdef idx scale = taps.size // taps.source_size if rule == NEAREST else 1
    for o in range(taps.size):
        taps.start[o], taps.weight[o] = o, 1
        taps.at[o] = padding_source(pixel - pad, taps.source_size, rule == REFLECT)
        copies += 1
        if copies == scale:
            pixel, copies = pixel + 1, 0
    taps.start[taps.size] = taps.size


cdef void fill_from_table(ResampleTaps taps, const TapTable* table) noexcept nogil:
    cdef idx k = 0, o, tap
    for o in range(taps.size):
        taps.start[o] = k
        for tap in range(o * table.depth, (o + 1) * table.depth):
            taps.at[k] = table.indices[tap] if table.indices else o
            taps.weight[k] = table.weights[tap] if table.weights else 1
            k += taps.weight[k] != 0
    taps.start[taps.size] = k


cdef bint only_copies(ResampleTaps taps) noexcept nogil:
    """Whether each position has one tap, of weight 1."""
    cdef idx o
    for o in range(taps.size):
        if taps.start[o + 1] != o + 1 or taps.weight[o] != 1:
            return False
    return True


cdef bint only_repeats(ResampleTaps taps) noexcept nogil:
    """Whether taps that only copy take each position of the source equally often, in order."""
    cdef idx scale = taps.size // taps.source_size, o
    for o in range(taps.size):
        if not 0 <= o - taps.at[o] * scale < scale:
            return False
    return taps.size == scale * taps.source_size


cdef bint only_pairs(ResampleTaps taps) noexcept nogil:
    """Whether each position has one tap, or two that are neighbours in order."""
    cdef idx o, k, count
    for o in range(taps.size):
        k, count = taps.start[o], taps.start[o + 1] - taps.start[o]
        if count != 1 and (count != 2 or not 0 <= taps.at[k + 1] - taps.at[k] <= 1):
            return False
    return True


cdef ResampleTaps transposed_taps(State* state, ResampleTaps taps) noexcept nogil:
    """Transposes the matrix by a counting sort, which keeps each position's taps in order."""
    cdef ResampleTaps back = new_taps(state, taps.source_size, taps.size, taps.start[taps.size])
    cdef idx i, k, slot
    if state.status:
        return back
    memset(back.start, 0, (back.size + 2) * sizeof(idx))
    for k in range(taps.start[taps.size]):
        back.start[taps.at[k] + 2] += 1
    for i in range(back.size):
        back.start[i + 2] += back.start[i + 1]
    for i in range(taps.size):
        for k in range(taps.start[i], taps.start[i + 1]):
            slot = back.start[taps.at[k] + 1]
            back.start[taps.at[k] + 1] = slot + 1
            back.at[slot], back.weight[slot] = i, taps.weight[k]
    return back


cdef ResampleTaps taps_along(State* state, AxisMap axis, bint backward) noexcept nogil:
    cdef idx depth = axis.table.depth if axis.table else 2
    cdef ResampleTaps taps = new_taps(state, axis.out, axis.size, times(depth, axis.out))
    if state.status:
        return taps
    if axis.table:
        fill_from_table(taps, axis.table)
    elif axis.rule == LINEAR_CORNERS or axis.rule == LINEAR_EDGES:
        fill_linear(taps, axis.rule == LINEAR_CORNERS)
    else:
        fill_copies(taps, axis.rule, axis.pad)
    return transposed_taps(state, taps) if backward else taps


cdef PadSegment pad_segment(AxisMap w, idx low, idx high) noexcept nogil:
    """The part of a padded row that lies over positions [low, high) of the plain one."""
    low, high = max(low, -w.pad), min(high, w.out - w.pad)
    if low >= high:
        return PadSegment(padded=0, plain=0, count=0)
    return PadSegment(padded=low + w.pad, count=high - low,
                      plain=padding_source(low, w.size, w.rule == REFLECT))


cdef void plan_padding(Resampling* r, AxisMap w) noexcept nogil:
    r.margins = [pad_segment(w, -IDX_MAX, 0), pad_segment(w, w.size, IDX_MAX)]
    r.middle, r.mirrored = pad_segment(w, 0, w.size), w.rule == REFLECT


cdef void plan_pairs(State* state, Resampling* r, ResampleTaps taps) noexcept nogil:
    """Spells each column's one or two taps as weights on a pair of neighbours in the source."""
    cdef idx j, tap, k, size = round_up(taps.size, RESAMPLE_LANES)
    r.column = <idx*>scratch(state, size, sizeof(idx))
    r.pair_weights[0] = <real*>scratch(state, size, sizeof(real))
    r.pair_weights[1] = <real*>scratch(state, size, sizeof(real))
    for j in range(0 if state.status else size):
        r.column[j], r.pair_weights[0][j], r.pair_weights[1][j] = 0, 0, 0
        if j < taps.size:
            tap = taps.start[j]
            r.column[j] = min(taps.at[tap], taps.source_size - 2)
            for k in range(tap, taps.start[j + 1]):
                r.pair_weights[taps.at[k] - r.column[j]][j] += taps.weight[k]


cdef ColumnStrip* plan_strips(
    State* state, Resampling* r, ResampleTaps taps, idx columns, idx pitch, idx* count, idx* widest
) noexcept nogil:
    """Cuts the columns into `count` strips, of which the `widest` reads so many source columns.

    A strip is meant to read about `columns`, which its kernel finds `pitch` elements apart.
    Every column gets the same number of taps, so that the kernel's loop has a fixed length.
    """
    cdef ColumnStrip* strip
    cdef idx i, j, k, tap
    cdef idx width = round_up(
        ceil_div(taps.size, ceil_div(taps.source_size, columns)), RESAMPLE_LANES)
    r.depth, count[0], widest[0] = 1, ceil_div(taps.size, width), 0
    for j in range(0 if state.status else taps.size):
        r.depth = max(r.depth, taps.start[j + 1] - taps.start[j])
    cdef ColumnStrip* strips = <ColumnStrip*>scratch(state, count[0], sizeof(ColumnStrip))
    r.column = <idx*>scratch(state, times(taps.size, r.depth), sizeof(idx))
    r.weight = <real*>scratch(state, times(taps.size, r.depth), sizeof(real))
    for i in range(0 if state.status else count[0]):
        strip = &strips[i]
        strip.left, strip.right = i * width, min((i + 1) * width, taps.size)
        strip.first, strip.stop = taps.source_size, 0
        for k in range(taps.start[strip.left], taps.start[strip.right]):
            strip.first, strip.stop = min(strip.first, taps.at[k]), max(strip.stop, taps.at[k] + 1)
        strip.first = min(strip.first, strip.stop)
        widest[0] = max(widest[0], strip.stop - strip.first)
        for j in range(strip.left, strip.right):
            tap = taps.start[j]
            for k in range(j * r.depth, (j + 1) * r.depth):
                if tap < taps.start[j + 1]:
                    r.column[k] = (taps.at[tap] - strip.first + 1) * pitch
                    r.weight[k] = taps.weight[tap]
                else:
                    r.column[k], r.weight[k] = 0, 0
                tap += 1
    return strips
