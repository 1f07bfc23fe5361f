"""Sums the parameters' gradients in an order that no thread count changes.

The weight is divided into blocks of planes. The sum over the batch is split too, as in a split-K
GEMM: its boxes are divided into a few *shares*. A piece of work sums one block over one share, a
run of boxes at a time, so that no sum grows long. The shares' partial sums are then added in order.
The shape alone decides the shares. No sum depends on the blocks, so more threads get smaller ones.
"""

from libc.string cimport memset

from .common cimport ceil_div, for_each, idx, real, reserve, round_up, times
from .gemm cimport Upcoming, odd_lines
from .reorder cimport View
from .summation cimport carry, settle

include "geometry.pxi"
include "job.pxi"


# The planes of one block of the weight.
cdef struct WeightBlock:
    idx source, sources
    idx target, targets
    double* bias  # the sums of gradOutput's planes, which the first block of sources takes


# Writes a block's gradient over boxes [first, stop) to `sums`. `plan` is the algorithm's own, whose
# first member is a WeightGradient.
ctypedef void (*BlockSum)(
    const void* plan, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil


cdef struct WeightGradient:
    const ConvJob* job
    BlockSum sum_block
    idx sources, targets  # per block
    idx source_blocks, blocks
    idx boxes, shares
    idx run  # how many boxes one call of sum_block may take
    bint transposed  # whether a block is (sources * taps, targets), and not the reverse
    idx pitch, size
    bint adds_at_once  # whether a piece adds its sums to the weight itself, while they are in cache
    idx partial  # the offset in the workspace of the partial sums, by piece or else by worker
    idx partial_bias  # the same for the bias, in double, by share
    Buffers sums
    Buffers totals  # of double, if a share has several runs


cdef enum:
    RUN = 32  # the most boxes in a run
    TARGET_BLOCK = 128
    SHARE_POSITIONS = 1024  # A share with so many repays its partial sums.
    PARTIAL_BYTES = 16 << 20


cdef void count_blocks(WeightGradient* gradient) noexcept nogil:
    """Fills in what follows from the planes of a block."""
    cdef const ConvJob* job = gradient.job
    cdef idx depth = gradient.sources * job.taps
    gradient.source_blocks = ceil_div(job.sources, gradient.sources)
    gradient.blocks = gradient.source_blocks * ceil_div(job.targets, gradient.targets)
    gradient.pitch = round_up(gradient.targets if gradient.transposed else depth, job.gemm.lanes)
    gradient.size = odd_lines(gradient.pitch * (depth if gradient.transposed else gradient.targets))


cdef void shrink_blocks(WeightGradient* gradient) noexcept nogil:
    """Halves the longer side of the blocks until the threads have pieces enough."""
    cdef const ConvJob* job = gradient.job
    cdef idx wanted = min(pieces_wanted(job), 4 * job.threads if job.threads > 2 else job.threads)
    cdef idx least = 2 * job.gemm.lanes
    while gradient.blocks * gradient.shares < wanted:
        if gradient.targets > least and gradient.targets >= gradient.sources * job.taps // 4:
            gradient.targets = round_up(ceil_div(gradient.targets, 2), least)
        elif gradient.sources > 1 and gradient.sources * job.taps > 2 * least:
            gradient.sources = ceil_div(gradient.sources, 2)
            if job.taps == 1:
                gradient.sources = round_up(gradient.sources, least)
        else:
            return
        count_blocks(gradient)


cdef bint can_double_shares(const WeightGradient* gradient) noexcept nogil:
    cdef idx pieces = gradient.shares * gradient.blocks
    return (pieces < pieces_wanted(gradient.job) and 2 * gradient.shares <= gradient.boxes
            and 2 * pieces * gradient.size <= PARTIAL_BYTES // <idx>sizeof(real))


cdef inline bint leaves_thread_idle(const WeightGradient* gradient) noexcept nogil:
    """Whether the pieces are few and odd."""
    cdef idx pieces = gradient.shares * gradient.blocks
    return pieces < 8 and pieces % 2


cdef void plan_gradient(WeightGradient* gradient, idx most_targets=TARGET_BLOCK) noexcept nogil:
    """Sizes the blocks and the shares of an algorithm without a guard, and reserves their memory.

    The algorithm has set `job`, `sources`, `boxes`, `run` and `transposed`.
    """
    cdef const ConvJob* job = gradient.job
    cdef idx source_blocks = ceil_div(job.sources, gradient.sources)
    cdef idx target_blocks = ceil_div(job.targets, most_targets)
    # A small batch has few shares, so an odd number of blocks would leave a thread idle.
    if pieces_wanted(job) > 2 and gradient.boxes < 4:
        target_blocks += source_blocks * gradient.boxes * target_blocks % 2
    gradient.targets = min(job.targets, round_up(ceil_div(job.targets, target_blocks), job.gemm.nr))
    count_blocks(gradient)
    gradient.shares = 1
    while can_double_shares(gradient) and (job.positions >= 2 * gradient.shares * SHARE_POSITIONS
                                           or leaves_thread_idle(gradient)):
        gradient.shares *= 2
    shrink_blocks(gradient)
    reserve_sums(gradient, guarded=False)


cdef void reserve_sums(WeightGradient* gradient, bint guarded) noexcept nogil:
    """If a guard judges the sums, nothing is added until all of them are known."""
    cdef const ConvJob* job = gradient.job
    gradient.adds_at_once = not guarded and gradient.shares == 1
    cdef idx pieces = job.threads if gradient.adds_at_once else gradient.shares * gradient.blocks
    gradient.partial = reserve(job.reserved, times(pieces, gradient.size), sizeof(real))
    gradient.partial_bias = reserve(job.reserved, gradient.shares * job.targets, sizeof(double))
    gradient.sums = buffers_for(job, 2 * STRIP * gradient.pitch * gradient.transposed)
    gradient.totals = buffers_for(job,
                                  gradient.size * (gradient.boxes > gradient.shares * gradient.run),
                                  sizeof(double))


cdef WeightBlock block_at(const WeightGradient* gradient, idx number) noexcept nogil:
    """The blocks follow the weight's memory, so that threads add to parts that lie far apart."""
    cdef WeightBlock block
    block.source = next_digit(&number, gradient.source_blocks) * gradient.sources
    block.target = number * gradient.targets
    block.targets = min(gradient.targets, gradient.job.targets - block.target)
    block.sources = min(gradient.sources, gradient.job.sources - block.source)
    block.bias = NULL
    return block


cdef Upcoming weights_ahead(
    const WeightGradient* gradient, const WeightBlock* block
) noexcept nogil:
    """What the GEMM of the last box should prefetch."""
    cdef const ConvJob* job = gradient.job
    cdef idx filter_step = job.sources * job.taps
    cdef const real* first = NULL
    if gradient.adds_at_once:
        first = job.weight + block.target * filter_step + block.source * job.taps
    return Upcoming(start=first, rows=block.targets, columns=block.sources * job.taps,
                    row_step=filter_step)


cdef void sum_bias(
    const ConvJob* job, const PhaseGeometry* geometry, const WeightBlock* block, GridBox box
) noexcept nogil:
    """Adds a box of gradOutput to the block's bias, if it has one, while the box is in cache."""
    cdef idx frame, y, phases = geometry.dilation_phases[2]
    cdef View view
    for frame in range(box.frames if block.bias else 0):
        # Of the dilation phases that share a row, the first sums the row for all.
        if (box.frame + frame) % phases:
            continue
        view = target_view(geometry, block.target, frame, &box)
        view.x_end = min(view.x_end * phases, geometry.target.axis[2].size - box.x * phases)
        view = as_runs(view)
        for y in range(view.rows):
            job.summation.sum_rows(block.bias, job.target + view.first + y * view.row_step,
                                   geometry.target.layout.channel, block.targets, view.columns)


cdef inline idx strips_of(const WeightGradient* gradient) noexcept nogil:
    return ceil_div(gradient.sources * gradient.job.taps, STRIP)


cdef void add_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WeightGradient* gradient = <const WeightGradient*>context
    cdef const ConvJob* job = gradient.job
    cdef idx start = next_digit(&piece, strips_of(gradient)) * STRIP
    cdef WeightBlock block = block_at(gradient, piece)
    cdef idx i, length = min(<idx>STRIP, block.sources * job.taps - start)
    cdef idx shares = gradient.shares, pitch = gradient.pitch
    cdef const real* rows = <real*>(job.workspace + gradient.partial)
    cdef real* sums = buffer_of(job, gradient.sums, worker)
    rows += (worker if gradient.adds_at_once else piece * shares) * gradient.size
    if length <= 0:
        return
    if gradient.transposed:
        rows += start * pitch
        if shares > 1:
            job.summation.combine(sums + STRIP * pitch, 0, 1, rows, gradient.size, shares,
                                  length * pitch)
            rows = sums + STRIP * pitch
        job.reorder.transpose(sums, length, rows, pitch, length, block.targets, NULL)
        rows, pitch, shares = sums, length, 1
    else:
        rows += start
    cdef real* filters = job.weight + start + (block.target * job.sources + block.source) * job.taps
    for i in range(block.targets):
        job.summation.combine(filters + i * job.sources * job.taps, 1, <real>job.scale,
                              rows + i * pitch, gradient.size, shares, length)


cdef void sum_share(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WeightGradient* gradient = <const WeightGradient*>context
    cdef const ConvJob* job = gradient.job
    cdef idx strip, number = next_digit(&piece, gradient.blocks)
    cdef WeightBlock block = block_at(gradient, number)
    cdef idx first = gradient.boxes * piece // gradient.shares, done = first
    cdef idx stop = gradient.boxes * (piece + 1) // gradient.shares
    cdef real* sums = <real*>(job.workspace + gradient.partial)
    cdef double* totals = <double*>buffer_of(job, gradient.totals, worker)
    sums += (worker if gradient.adds_at_once else number * gradient.shares + piece) * gradient.size
    if block.source == 0:
        block.bias = <double*>(job.workspace + gradient.partial_bias)
        block.bias += piece * job.targets + block.target
        memset(block.bias, 0, block.targets * sizeof(double))
    while stop - done > gradient.run:
        gradient.sum_block(gradient, sums, &block, done, done + gradient.run, worker)
        carry(totals, sums, gradient.size, done == first)
        done += gradient.run
    gradient.sum_block(gradient, sums, &block, done, stop, worker)
    if done > first:
        settle(sums, totals, gradient.size)
    for strip in range(strips_of(gradient) if gradient.adds_at_once else 0):
        add_strip(gradient, number * strips_of(gradient) + strip, worker)


cdef void sum_shares(WeightGradient* gradient, const ConvJob* job) noexcept nogil:
    gradient.job = job
    for_each(sum_share, gradient, gradient.blocks * gradient.shares, job.threads)


cdef void add_shares(const WeightGradient* gradient) noexcept nogil:
    """Adds the partial sums to the weight and the bias."""
    cdef const ConvJob* job = gradient.job
    cdef double* totals = <double*>(job.workspace + gradient.partial_bias)
    cdef idx plane
    if not gradient.adds_at_once:
        for_each(add_strip, gradient, gradient.blocks * strips_of(gradient),
                 job.threads if gradient.blocks * gradient.shares * gradient.size > 30000 else 1)
    add_parts(totals, gradient.shares, job.targets)
    for plane in range(job.targets if job.bias else 0):
        job.bias[plane] += <real>(job.scale * totals[plane])


cdef void run_gradient(WeightGradient* gradient, const ConvJob* job) noexcept nogil:
    """The whole pass, for an algorithm without a guard."""
    sum_shares(gradient, job)
    add_shares(gradient)
