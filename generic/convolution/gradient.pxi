"""Sums the parameters' gradients in an order that no thread count changes.

The weight is divided into blocks of planes, and the boxes of the batch into a few shares. A piece
of work sums one block over one share, a run of boxes at a time, so that no sum grows long. The
shares' results are then added in order.
"""


# The planes of one block of the weight.
cdef struct Block:
    idx source, sources
    idx target, targets


# Writes a block's gradient over boxes [first, stop) to `sums`.
ctypedef void (*BlockSum)(
    const void* algorithm, real* sums, const Block* block, idx first, idx stop, int worker
) noexcept nogil


cdef struct Gradient:
    const Job* job
    BlockSum sum_block
    const void* algorithm
    idx sources, targets  # per block
    idx target_blocks, blocks
    idx boxes, shares
    bint transposed  # a block is (sources * taps, targets) if set, else (targets, sources * taps)
    idx pitch, size
    real* parts  # by block and share
    Buffers sums
    real* grad_weight
    real scale


cdef enum:
    RUN = 32  # boxes
    PARTS_BYTES = 16 << 20
    STRIP = 128  # how many of each filter's weights one piece of add_parts updates


cdef void plan_gradient(State* state, Gradient* gradient, idx share_positions) noexcept nogil:
    """Completes a Gradient. A share of `share_positions` outweighs the cost of having it."""
    cdef const Job* job = gradient.job
    cdef idx depth = gradient.sources * job.taps
    gradient.target_blocks = ceil_div(job.targets, gradient.targets)
    gradient.blocks = gradient.target_blocks * ceil_div(job.sources, gradient.sources)
    gradient.pitch = round_up(gradient.targets, job.product.lanes) if gradient.transposed else depth
    gradient.size = odd_lines(gradient.pitch * (depth if gradient.transposed else gradient.targets))

    cdef idx pieces, wanted = pieces_wanted(job)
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
    gradient.sums = buffers_for(state, job, max(gradient.size, 2 * STRIP * gradient.pitch
                                                if gradient.transposed else 0))


cdef Block block_at(const Gradient* gradient, idx number) noexcept nogil:
    cdef Block block
    block.target = next_digit(&number, gradient.target_blocks) * gradient.targets
    block.source = number * gradient.sources
    block.targets = min(gradient.targets, gradient.job.targets - block.target)
    block.sources = min(gradient.sources, gradient.job.sources - block.source)
    return block


cdef void sum_part(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Gradient* gradient = <const Gradient*>context
    cdef idx number = next_digit(&piece, gradient.blocks)
    cdef Block block = block_at(gradient, number)
    cdef idx first = gradient.boxes * piece // gradient.shares
    cdef idx stop = gradient.boxes * (piece + 1) // gradient.shares
    cdef real* part = gradient.parts + (number * gradient.shares + piece) * gradient.size
    cdef real* sums = own(gradient.sums, worker)
    gradient.sum_block(gradient.algorithm, part, &block, first, min(first + RUN, stop), worker)
    while first + RUN < stop:
        first += RUN
        gradient.sum_block(gradient.algorithm, sums, &block, first, min(first + RUN, stop), worker)
        gradient.job.rows.combine(part, 1, 1, sums, 0, 1, gradient.size)


cdef void sum_parts(const Gradient* gradient) noexcept nogil:
    for_each(sum_part, gradient, gradient.blocks * gradient.shares, gradient.job.threads)


cdef void add_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Gradient* gradient = <const Gradient*>context
    cdef const Job* job = gradient.job
    cdef idx start = next_digit(&piece, ceil_div(gradient.sources * job.taps, STRIP)) * STRIP
    cdef Block block = block_at(gradient, piece)
    cdef idx i, length = min(<idx>STRIP, block.sources * job.taps - start)
    cdef idx shares = gradient.shares, pitch = gradient.pitch
    cdef const real* rows = gradient.parts + piece * shares * gradient.size
    cdef real* sums = own(gradient.sums, worker)
    if length <= 0:
        return
    if gradient.transposed:
        rows += start * pitch
        if shares > 1:
            job.rows.combine(sums + STRIP * pitch, 0, 1, rows, gradient.size, shares, length * pitch)
            rows = sums + STRIP * pitch
        job.rows.transpose(sums, length, rows, pitch, length, block.targets, NULL)
        rows, pitch, shares = sums, length, 1
    else:
        rows += start
    cdef real* filters = (gradient.grad_weight + start
                          + (block.target * job.sources + block.source) * job.taps)
    for i in range(block.targets):
        job.rows.combine(filters + i * job.sources * job.taps, 1, gradient.scale, rows + i * pitch,
                         gradient.size, shares, length)


cdef void add_parts(Gradient* gradient, real* grad_weight, accreal scale) noexcept nogil:
    cdef const Job* job = gradient.job
    gradient.grad_weight, gradient.scale = grad_weight, <real>scale
    for_each(add_strip, gradient, gradient.blocks * ceil_div(gradient.sources * job.taps, STRIP),
             job.threads if gradient.blocks * gradient.shares * gradient.size > 100000 else 1)


cdef struct BiasGradient:
    const Job* job
    real* grad_bias
    accreal scale


cdef enum:
    BIAS_PLANES = 4


cdef void add_bias_planes(const void* context, idx piece, int worker) noexcept nogil:
    cdef const BiasGradient* bias = <const BiasGradient*>context
    cdef const Job* job = bias.job
    cdef idx volume = job.sweeps[0].axis.out * job.sweeps[1].axis.out * job.sweeps[2].axis.out
    cdef idx i, first = piece * BIAS_PLANES, planes = min(<idx>BIAS_PLANES, job.targets - first)
    cdef double totals[BIAS_PLANES]
    memset(totals, 0, sizeof(totals))
    for i in range(job.batch):
        job.rows.sum_rows(totals, job.target + (i * job.targets + first) * volume, volume, planes,
                          volume)
    for i in range(planes):
        bias.grad_bias[first + i] += <real>(bias.scale * totals[i])


cdef void add_bias_gradient(const Job* job, real* grad_bias, accreal scale) noexcept nogil:
    cdef BiasGradient bias = BiasGradient(job=job, grad_bias=grad_bias, scale=scale)
    for_each(add_bias_planes, &bias, ceil_div(job.targets, BIAS_PLANES),
             job.threads if job.positions * job.targets > 100000 else 1)
