"""The loop that every criterion shares."""

from libc.math cimport isfinite

from .common cimport State, ceil_div, idx, round_up, threads_for
from .overflow cimport for_each_watched


cdef enum:
    BLOCK_CYCLES = 8192
    MOST_PIECES = 128
    LONGEST_RUN = 4096  # of items that sum_by_halves adds one after another


cdef struct Totals:
    double loss
    double weight


# Works on items [first, stop), and returns their totals. A gradient has none.
ctypedef Totals (*Block)(const void* job, idx first, idx stop, int worker) noexcept nogil


# An item's loss, in a type whose range holds the product of any two `real`s. It is asked for only
# where the Block's is not finite, so it may leave out what is negligible there.
ctypedef long double (*WideLoss)(const void* job, idx item) noexcept nogil


cdef struct LossSweep:
    Block block
    const void* job
    idx count, block_size, piece_size
    Totals* totals  # by piece


cdef inline void add_totals(Totals* totals, Totals more) noexcept nogil:
    totals.loss += more.loss
    totals.weight += more.weight


cdef void sweep_piece(const void* job, idx piece, int worker) noexcept nogil:
    cdef const LossSweep* s = <const LossSweep*>job
    cdef idx first = piece * s.piece_size, stop = min(first + s.piece_size, s.count)
    cdef Totals totals = Totals(0, 0)
    while first < stop:
        add_totals(&totals, s.block(s.job, first, min(first + s.block_size, stop), worker))
        first += s.block_size
    s.totals[piece] = totals


cdef Totals sweep(
    const State* state, Block block, const void* job, idx count, double cycles
) noexcept nogil:
    """Covers `count` items of about so many cycles each, in an order that threads do not change."""
    if count * cycles <= BLOCK_CYCLES:
        return block(job, 0, count, 0)
    cdef Totals by_piece[MOST_PIECES]
    cdef Totals totals = Totals(0, 0)
    cdef idx size = <idx>(<int>BLOCK_CYCLES / cycles), piece
    size = round_up(size, 64) if size > 64 else max(size, 1)
    cdef LossSweep s = LossSweep(block=block, job=job, count=count, block_size=size,
                         piece_size=round_up(ceil_div(count, MOST_PIECES), size),
                         totals=&by_piece[0])
    cdef idx pieces = ceil_div(count, s.piece_size)
    for_each_watched(sweep_piece, &s, pieces, threads_for(state, count * cycles))
    for piece in range(pieces):
        add_totals(&totals, by_piece[piece])
    return totals


cdef double sum_by_halves(
    Block block, WideLoss wide, const void* job, idx first, idx stop, double scale
) noexcept nogil:
    """Scales each run of items whose loss is finite. It gives up once the sum is not."""
    cdef double loss
    if stop - first <= LONGEST_RUN:
        loss = block(job, first, stop, 0).loss
        if isfinite(loss):
            return scale * loss
        if stop - first <= 1:
            return scale * wide(job, first)
    cdef idx middle = first + (stop - first) // 2
    loss = sum_by_halves(block, wide, job, first, middle, scale)
    return loss + sum_by_halves(block, wide, job, middle, stop, scale) if isfinite(loss) else loss


cdef inline double without_overflow(
    double loss, Block block, WideLoss wide, const void* job, idx count, double scale
) noexcept nogil:
    """Returns `loss`, which is `scale` times the items' sum, or mends it if that sum overflowed."""
    if isfinite(loss):
        return loss
    cdef double again = sum_by_halves(block, wide, job, 0, count, scale)
    return again if isfinite(again) else loss


cdef inline double divisor(bint sizeAverage, double count) noexcept nogil:
    return count if sizeAverage and count else 1
