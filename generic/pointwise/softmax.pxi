"""SoftMax and LogSoftMax: a few passes over each block of lines, while it is in the cache."""

from libc.string cimport memcpy

from .common cimport (
    State, Tensor, ceil_div, count_of, expect_like, for_each, idx, real, reals, refuse_shape,
    round_up, scratch, shape_output_as,
)

include "elementwise.pxi"
include "lines.pxi"


cdef enum:
    # With fewer blocks than this, threads share the length of each one that is long enough.
    FEW_BLOCKS = 8
    LONG_BLOCK = 1 << 17


cdef struct Normalizing:
    const LineKernels* kernels
    Pass passes[3]  # FIND_PEAK, a sum and the result; going backward, only the last two
    int first_pass
    Lines all  # every row, or the columns of the first sample
    bint columns
    idx block_lines
    idx blocks  # in `all`


# One pass over a block whose length is shared.
cdef struct SharedPass:
    Sweep sweep
    Lines block
    bint columns
    idx parts
    Statistics* statistics  # of each part


cdef Lines block_at(const Normalizing* job, idx piece) noexcept nogil:
    cdef Lines block = job.all
    cdef idx sample = piece // job.blocks, first = piece % job.blocks * job.block_lines
    block.lines = min(job.block_lines, block.lines - first)
    advance(&block, sample * block.length * block.step)
    advance(&block, first if job.columns else first * block.step)
    return block


cdef void normalize_block(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Normalizing* job = <const Normalizing*>context
    cdef Statistics statistics
    cdef Lines block = block_at(job, piece)
    cdef int i
    start_statistics(&block, &statistics)
    for i in range(job.first_pass, 3):
        if i == 2:
            job.kernels.prepare(&block, job.passes[i])
        run_sweep(job.kernels.sweep[<int>job.passes[i]][job.columns], &block, job.columns)


cdef void sweep_part(const void* context, idx part, int worker) noexcept nogil:
    cdef const SharedPass* job = <const SharedPass*>context
    cdef Lines block = job.block
    keep_part(&block, job.columns, part, job.parts)
    start_statistics(&block, &job.statistics[part])
    memcpy(block.peak, job.block.peak, block.lines * sizeof(real))
    block.factor = job.block.factor
    run_sweep(job.sweep, &block, job.columns)


cdef void normalize_in_parts(
    const Normalizing* job, idx piece, Statistics* of_parts, int threads
) noexcept nogil:
    cdef Statistics whole
    cdef SharedPass shared
    cdef idx part, line
    cdef int i
    shared.block, shared.columns, shared.statistics = block_at(job, piece), job.columns, of_parts
    shared.parts = parts_for(shared.block.lines * shared.block.length)
    start_statistics(&shared.block, &whole)
    for i in range(job.first_pass, 3):
        if i == 2:
            job.kernels.prepare(&shared.block, job.passes[i])
        shared.sweep = job.kernels.sweep[<int>job.passes[i]][job.columns]
        for_each(sweep_part, &shared, shared.parts, threads)
        for part in range(shared.parts):
            for line in range(shared.block.lines):
                whole.peak[line] = max(whole.peak[line], of_parts[part].peak[line])
                whole.total[line] += of_parts[part].total[line]


cdef void normalize(
    State* state, Pass sum, Pass last, int cost, const Tensor* x, const Tensor* g, Tensor* result
) noexcept nogil:
    """Going forward, g is x. Going backward, x is the output."""
    expect_like(state, g, x)
    shape_output_as(state, result, x)
    if state.status or not x.count:
        return
    cdef int axis = 1 - x.ndim % 2
    cdef idx samples = count_of(x, 0, axis), length = x.size[axis]
    cdef idx inner = count_of(x, axis + 1, x.ndim), piece
    cdef Normalizing job
    job.kernels = line_kernels(state.isa)
    job.passes = [FIND_PEAK, sum, last]
    job.first_pass = sum not in (SUM_EXP, STORE_EXP)
    job.all.x, job.all.g, job.all.y, job.all.length = reals(x), reals(g), reals(result), length
    job.columns = inner > 1
    if job.columns:
        job.all.lines, job.all.step = inner, inner
        job.block_lines = min(round_up(max(8 * PIECE // length, 64), 64), <idx>MOST_LINES)
    else:
        job.all.lines, job.all.step, samples = samples, length, 1
        job.block_lines = min(max(PIECE // 2 // length, 1), <idx>MOST_LINES)
    job.blocks = ceil_div(job.all.lines, job.block_lines)

    cdef int threads = threads_at(state, x.count, cost)
    cdef idx pieces = samples * job.blocks
    if pieces >= FEW_BLOCKS or x.count < pieces * LONG_BLOCK:
        for_each(normalize_block, &job, pieces, threads)
        return
    cdef Statistics* of_parts = <Statistics*>scratch(state, MOST_PARTS, sizeof(Statistics))
    for piece in range(pieces if of_parts else 0):
        normalize_in_parts(&job, piece, of_parts, threads)


cdef void expect_classes(State* state, const Tensor* input, const Tensor* output) noexcept nogil:
    if not 1 <= input.ndim <= 4:
        refuse_shape(state, input, "(C,), (N, C), (C, H, W) or (N, C, H, W)")
    expect_like(state, output, input)


cdef void SoftMax_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    expect_classes(state, input, NULL)
    normalize(state, STORE_EXP, SCALE, EXPONENTIAL + PLAIN, input, input, output)


cdef void SoftMax_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    expect_classes(state, input, output)
    normalize(state, SUM_PRODUCT, SOFTMAX_GRADIENT, 2 * PLAIN, output, gradOutput, gradInput)


cdef void LogSoftMax_updateOutput(State* state, const Tensor* input, Tensor* output) noexcept nogil:
    expect_classes(state, input, NULL)
    normalize(state, SUM_EXP, SUBTRACT, EXPONENTIAL + PLAIN, input, input, output)


cdef void LogSoftMax_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* output,
) noexcept nogil:
    expect_classes(state, input, output)
    normalize(state, SUM_GRADIENT, LOG_SOFTMAX_GRADIENT, EXPONENTIAL + PLAIN, output, gradOutput,
              gradInput)
