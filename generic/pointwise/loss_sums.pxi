"""The kernels of include/pointwise/losses.h, and the parallel sum that every criterion shares."""

from libc.math cimport isfinite

from .common cimport State, ceil_div, idx, real, round_up, threads_for
from .losses cimport POINTWISE_LOSSES, LossOperands, LossTotals
from .overflow cimport for_each_watched


cdef extern from "pointwise/losses.h" nogil:
    ctypedef struct Hinges:
        const real* x
        const real* listed
        idx length, skipped
        real label, margin
        bint squared

    ctypedef struct LossKernels:
        double (*sum[<int>POINTWISE_LOSSES])(const LossOperands*, idx, idx) noexcept nogil
        void (*differentiate[<int>POINTWISE_LOSSES])(const LossOperands*, idx, idx) noexcept nogil
        double sum_hinges(const Hinges* hinges) nogil
        double differentiate_hinges(const Hinges* hinges, real* gradient, bint add,
                                    real scale) nogil

    const LossKernels* loss_kernels(int isa)


cdef enum:
    BLOCK_CYCLES = 8192  # the work of one call of a task
    MOST_LOSS_PIECES = 128
    LONGEST_RUN = 4096  # of items that sum_by_halves adds one after another


# Returns the totals of items [first, stop), which are elements or samples, or writes their gradient
# and returns zeros.
ctypedef LossTotals (*LossTask)(const void* job, idx first, idx stop, int worker) noexcept nogil


# An item's loss, in a type whose range holds the product of any two `real`s. It is asked for only
# where the task's is not finite, so it may leave out what is negligible there.
ctypedef long double (*WideLoss)(const void* job, idx item) noexcept nogil


cdef struct LossSum:
    LossTask task
    const void* job
    idx count, block_size, piece_size
    LossTotals* totals  # by piece


cdef inline void add_totals(LossTotals* totals, LossTotals more) noexcept nogil:
    totals.loss += more.loss
    totals.weight += more.weight


cdef void sum_piece(const void* job, idx piece, int worker) noexcept nogil:
    cdef const LossSum* s = <const LossSum*>job
    cdef idx first = piece * s.piece_size, stop = min(first + s.piece_size, s.count)
    cdef LossTotals totals = LossTotals(0, 0)
    while first < stop:
        add_totals(&totals, s.task(s.job, first, min(first + s.block_size, stop), worker))
        first += s.block_size
    s.totals[piece] = totals


cdef LossTotals sum_losses(
    const State* state, LossTask task, const void* job, idx count, double cycles
) noexcept nogil:
    """Runs the task on `count` items that take about `cycles` each, and adds the totals."""
    if count * cycles <= BLOCK_CYCLES:
        return task(job, 0, count, 0)
    cdef LossTotals by_piece[MOST_LOSS_PIECES]
    cdef LossTotals totals = LossTotals(0, 0)
    cdef idx size = <idx>(<int>BLOCK_CYCLES / cycles), piece
    size = round_up(size, 64) if size > 64 else max(size, 1)
    cdef LossSum s = LossSum(task=task, job=job, count=count, block_size=size, totals=&by_piece[0],
                             piece_size=round_up(ceil_div(count, MOST_LOSS_PIECES), size))
    cdef idx pieces = ceil_div(count, s.piece_size)
    for_each_watched(sum_piece, &s, pieces, threads_for(state, count * cycles))
    for piece in range(pieces):
        add_totals(&totals, by_piece[piece])
    return totals


cdef double sum_by_halves(
    LossTask task, WideLoss wide, const void* job, idx first, idx stop, double scale
) noexcept nogil:
    """Halves the range until a part's loss is finite, and adds the parts after scaling them."""
    cdef double loss
    if stop - first <= LONGEST_RUN:
        loss = task(job, first, stop, 0).loss
        if isfinite(loss):
            return scale * loss
        if stop - first <= 1:
            return scale * wide(job, first)
    cdef idx middle = first + (stop - first) // 2
    loss = sum_by_halves(task, wide, job, first, middle, scale)
    return loss + sum_by_halves(task, wide, job, middle, stop, scale) if isfinite(loss) else loss


cdef inline double finite_loss(
    double loss, LossTask task, WideLoss wide, const void* job, idx count, double scale
) noexcept nogil:
    """Returns `loss`, which is `scale` times the items' sum, or sums again if it is not finite."""
    if isfinite(loss):
        return loss
    cdef double again = sum_by_halves(task, wide, job, 0, count, scale)
    return again if isfinite(again) else loss
