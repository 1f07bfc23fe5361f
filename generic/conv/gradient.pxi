"""Sums the parameters' gradients in an order that no thread count changes.

The weight is divided into blocks of planes, and the boxes of the batch into a few shares. A piece
of work sums one block over one share, a run of boxes at a time, so that no sum grows long. The
shares' results are then added in order.
"""

from libc.string cimport memset

from .common cimport State, accreal, ceil_div, for_each, idx, real, round_up, scratch, times
from .reorder cimport View
from .summation cimport carry, settle

include "geometry.pxi"
include "job.pxi"


# The planes of one block of the weight.
cdef struct WeightBlock:
    idx source, sources
    idx target, targets
    double* bias  # the sums of gradOutput's planes, which the first block of sources takes


# Writes a block's gradient over boxes [first, stop) to `sums`.
ctypedef void (*BlockSum)(
    const void* algorithm, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil


cdef struct WeightGradient:
    const ConvJob* job
    BlockSum sum_block
    const void* algorithm
    idx sources, targets  # per block
    idx target_blocks, blocks
    idx boxes, shares
    idx run  # how many boxes one call of sum_block may take
    bint transposed  # a block is (sources * taps, targets) if set, else (targets, sources * taps)
    idx pitch, size
    real* parts  # by block and share
    double* bias_parts  # by share
    Buffers sums
    double* totals  # by worker, if a share has several runs
    real* grad_weight
    real scale


cdef enum:
    RUN = 32  # the most boxes in a run
    TARGET_BLOCK = 128
    PARTS_BYTES = 16 << 20


cdef void plan_gradient(State* state, WeightGradient* gradient, idx share_positions) noexcept nogil:
    """Completes a Gradient. A share of `share_positions` outweighs the cost of having it."""
    cdef const ConvJob* job = gradient.job
    cdef idx depth = gradient.sources * job.taps
    cdef idx pieces, wanted = pieces_wanted(job)
    cdef idx source_blocks = ceil_div(job.sources, gradient.sources)
    cdef idx target_blocks = ceil_div(job.targets, TARGET_BLOCK)
    # A small batch has few shares, so an odd number of blocks would leave a thread idle.
    if wanted > 2 and gradient.boxes < 4 and source_blocks * gradient.boxes * target_blocks % 2:
        target_blocks += 1
    gradient.targets = min(
        job.targets, round_up(ceil_div(job.targets, target_blocks), job.gemm.panel)
    )
    gradient.target_blocks = ceil_div(job.targets, gradient.targets)
    gradient.blocks = gradient.target_blocks * source_blocks
    gradient.pitch = round_up(gradient.targets, job.gemm.lanes) if gradient.transposed else depth
    gradient.size = odd_lines(gradient.pitch * (depth if gradient.transposed else gradient.targets))

    gradient.shares = 1
    while True:
        pieces = gradient.shares * gradient.blocks
        if (pieces >= wanted or 2 * gradient.shares > gradient.boxes
                or 2 * pieces * gradient.size > PARTS_BYTES // <idx>sizeof(real)
                or job.positions < 2 * gradient.shares * share_positions
                and (pieces >= 8 or pieces % 2 == 0)):
            break
        gradient.shares *= 2
    gradient.parts = reals_for(state, times(pieces, gradient.size))
    gradient.bias_parts = <double*>scratch(state, gradient.shares * job.targets, sizeof(double))
    gradient.sums = buffers_for(state, job, 2 * STRIP * gradient.pitch * gradient.transposed)
    if gradient.boxes > gradient.shares * gradient.run:
        gradient.totals = <double*>scratch(state, job.threads * gradient.size, sizeof(double))


cdef WeightBlock block_at(const WeightGradient* gradient, idx number) noexcept nogil:
    cdef WeightBlock block
    block.target = next_digit(&number, gradient.target_blocks) * gradient.targets
    block.source = number * gradient.sources
    block.targets = min(gradient.targets, gradient.job.targets - block.target)
    block.sources = min(gradient.sources, gradient.job.sources - block.source)
    block.bias = NULL
    return block


cdef void sum_bias(
    const ConvJob* job, const PhaseGeometry* geometry, const WeightBlock* block, GridBox box
) noexcept nogil:
    """Called while the box of gradOutput is in cache."""
    cdef idx frame, y, rows, length
    cdef View view
    cdef idx dilation_phases = geometry.dilation_phases[2]
    for frame in range(box.frames if block.bias else 0):
        # Of the frames that are woven along a row, the first sums the row for all.
        if (box.frame + frame) % dilation_phases:
            continue
        view = view_phase(geometry, &geometry.target, block.target, 0, box.frame + frame, &box)
        view.x_end = min(view.x_end * dilation_phases, geometry.target.axis[2].size - box.x * dilation_phases)
        rows, length = view.y_end, view.x_end
        if view.row_step == length:
            rows, length = 1, rows * length
        for y in range(rows):
            job.summation.sum_rows(block.bias, job.target + view.first + y * view.row_step,
                              geometry.target.volume, block.targets, length)


cdef void sum_part(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WeightGradient* gradient = <const WeightGradient*>context
    cdef idx number = next_digit(&piece, gradient.blocks)
    cdef WeightBlock block = block_at(gradient, number)
    cdef idx first = gradient.boxes * piece // gradient.shares
    cdef idx stop = gradient.boxes * (piece + 1) // gradient.shares
    cdef real* part = gradient.parts + (number * gradient.shares + piece) * gradient.size
    cdef idx done, at = worker * gradient.size
    if block.source == 0:
        block.bias = gradient.bias_parts + piece * gradient.job.targets + block.target
        memset(block.bias, 0, block.targets * sizeof(double))
    done = first
    while stop - done > gradient.run:
        gradient.sum_block(gradient.algorithm, part, &block, done, done + gradient.run, worker)
        carry(gradient.totals + at, part, gradient.size, done == first)
        done += gradient.run
    gradient.sum_block(gradient.algorithm, part, &block, done, stop, worker)
    if done > first:
        settle(part, gradient.totals + at, gradient.size)


cdef void sum_parts(const WeightGradient* gradient) noexcept nogil:
    for_each(sum_part, gradient, gradient.blocks * gradient.shares, gradient.job.threads)


cdef void add_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WeightGradient* gradient = <const WeightGradient*>context
    cdef const ConvJob* job = gradient.job
    cdef idx start = next_digit(&piece, ceil_div(gradient.sources * job.taps, STRIP)) * STRIP
    cdef WeightBlock block = block_at(gradient, piece)
    cdef idx i, length = min(<idx>STRIP, block.sources * job.taps - start)
    cdef idx shares = gradient.shares, pitch = gradient.pitch
    cdef const real* rows = gradient.parts + piece * shares * gradient.size
    cdef real* sums = own(gradient.sums, worker)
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
    cdef real* filters = (gradient.grad_weight + start
                          + (block.target * job.sources + block.source) * job.taps)
    for i in range(block.targets):
        job.summation.combine(filters + i * job.sources * job.taps, 1, gradient.scale, rows + i * pitch,
                         gradient.size, shares, length)


cdef void add_parts(
    WeightGradient* gradient, real* grad_weight, real* grad_bias, accreal scale
) noexcept nogil:
    cdef const ConvJob* job = gradient.job
    cdef idx plane, share
    cdef double total
    gradient.grad_weight, gradient.scale = grad_weight, <real>scale
    for_each(add_strip, gradient, gradient.blocks * ceil_div(gradient.sources * job.taps, STRIP),
             job.threads if gradient.blocks * gradient.shares * gradient.size > 100000 else 1)
    for plane in range(job.targets if grad_bias else 0):
        total = 0
        for share in range(gradient.shares):
            total += gradient.bias_parts[share * job.targets + plane]
        grad_bias[plane] += <real>(scale * total)
