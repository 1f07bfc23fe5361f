"""Softmax and its logarithm, along lines that run across the channels.

The lines are the rows of a channels-last sample, and the columns of a planar one. The forward pass
finds each line's maximum, sums the exponentials and writes the result. The backward pass needs only
a sum and the result.
"""

from libc.string cimport memcpy

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport State, ceil_div, for_each, idx, real, reserve, round_up, scratch, threads_for

include "channel_view.pxi"
include "lines.pxi"


cdef enum:
    # With fewer blocks than FEW_BLOCKS, those of LONG_BLOCK elements or more are cut into parts.
    FEW_BLOCKS = 8
    LONG_BLOCK = 1 << 17


cdef struct SoftmaxJob:
    const LineKernels* kernels
    LinePass passes[3]
    bint backward  # which skips the first pass
    LineSet all  # the lines of the first sample
    idx samples, x_sample, y_sample
    idx block_lines, blocks  # `blocks` counts those of one sample
    int threads


cdef struct SoftmaxPlan:
    ChannelwisePlan base
    SoftmaxJob job


# One pass over a block whose length is cut into parts.
cdef struct SoftmaxParts:
    LineKernel kernel
    LineSet block
    idx parts
    LineStatistics* statistics  # of each part


cdef inline LineSet softmax_block(const SoftmaxJob* job, idx piece) noexcept nogil:
    cdef LineSet block = some_lines(job.all, piece % job.blocks * job.block_lines, job.block_lines)
    advance(&block, piece // job.blocks * job.x_sample, piece // job.blocks * job.y_sample)
    return block


cdef inline LineKernel start_pass(
    const SoftmaxJob* job, const LineSet* block, int i
) noexcept nogil:
    if i == 2:
        job.kernels.set_factors(block, job.passes[i])
    return job.kernels.of[<int>job.passes[i]][block.columns]


cdef void softmax_whole_block(const void* context, idx piece, int worker) noexcept nogil:
    cdef const SoftmaxJob* job = <const SoftmaxJob*>context
    cdef LineStatistics statistics
    cdef LineSet block = softmax_block(job, piece)
    cdef int i
    start_statistics(&block, &statistics)
    for i in range(job.backward, 3):
        run_pass(start_pass(job, &block, i), &block)


cdef void softmax_part(const void* context, idx part, int worker) noexcept nogil:
    cdef const SoftmaxParts* job = <const SoftmaxParts*>context
    cdef LineSet block = job.block
    keep_part(&block, part, job.parts)
    start_statistics(&block, &job.statistics[part])
    memcpy(block.maximum, job.block.maximum, block.count * sizeof(real))
    block.factor = job.block.factor
    run_pass(job.kernel, &block)


cdef void softmax_in_parts(const SoftmaxJob* job, idx piece, LineStatistics* each) noexcept nogil:
    cdef LineStatistics whole
    cdef SoftmaxParts cut
    cdef idx part, line
    cdef int i
    cut.block, cut.statistics = softmax_block(job, piece), each
    cut.parts = parts_for(cut.block.count * cut.block.length)
    start_statistics(&cut.block, &whole)
    for i in range(job.backward, 3):
        cut.kernel = start_pass(job, &cut.block, i)
        for_each(softmax_part, &cut, cut.parts, job.threads)
        for part in range(cut.parts):
            for line in range(cut.block.count):
                whole.maximum[line] = max(whole.maximum[line], each[part].maximum[line])
                whole.total[line] += each[part].total[line]


cdef bint run_softmax(
    const ChannelwisePlan* plan, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    cdef SoftmaxJob job = (<const SoftmaxPlan*>plan).job
    cdef idx piece
    job.all.x, job.all.g, job.all.y = x, g if job.backward else x, y
    if plan.workspace.bytes:
        for piece in range(job.samples * job.blocks):
            softmax_in_parts(&job, piece, <LineStatistics*>workspace)
    else:
        for_each(softmax_whole_block, &job, job.samples * job.blocks, job.threads)
    return False


cdef ChannelwisePlan* reshape_softmax(
    State* state, ChannelView view, bint backward, bint logarithm
) noexcept nogil:
    cdef bint rows = is_matrix(state, &view)
    cdef SoftmaxPlan* plan = <SoftmaxPlan*>scratch(state, 1, sizeof(SoftmaxPlan))
    if not plan:
        return NULL
    cdef SoftmaxJob* job = &plan.job
    job.kernels, job.backward, job.passes[0] = line_kernels(state.isa), backward, FIND_MAX
    if backward:
        job.passes[1] = SUM_GRADIENT if logarithm else SUM_PRODUCT
        job.passes[2] = LOG_SOFTMAX_GRADIENT if logarithm else SOFTMAX_GRADIENT
    else:
        job.passes[1] = SUM_EXP if logarithm else STORE_EXP
        job.passes[2] = LOG_SOFTMAX_OUTPUT if logarithm else SOFTMAX_OUTPUT
    job.samples, job.x_sample, job.y_sample = view.samples, view.input.sample, view.output.sample
    job.all.count, job.all.length, job.all.columns = view.positions, view.channels, not rows
    # A block of rows fits the L1 cache. One of columns is many cache lines wide, and fits the L2.
    if rows:
        job.all.step, job.all.y_step = view.input.position, view.output.position
        job.block_lines = min(max(2048 // view.channels, 1), <idx>MOST_LINES)
    else:
        job.all.step, job.all.y_step = view.input.channel, view.output.channel
        job.block_lines = min(round_up(max(32768 // view.channels, 64), 64), <idx>MOST_LINES)
    job.blocks = ceil_div(view.positions, job.block_lines)
    cdef idx pieces = view.samples * job.blocks
    cdef idx count = view.samples * view.positions * view.channels
    # 32 bytes take about 15 cycles with an exponential, and 6 without.
    job.threads = threads_for(state, (6 if backward and not logarithm else 15) / 32.0
                              * count * sizeof(real))
    plan.base.algorithm = b"rows" if rows else b"columns"
    plan.base.run, plan.base.workspace.bytes = run_softmax, 0
    if pieces < FEW_BLOCKS and count >= pieces * LONG_BLOCK:
        reserve(&plan.base.workspace, MOST_PARTS, sizeof(LineStatistics))
    return &plan.base
