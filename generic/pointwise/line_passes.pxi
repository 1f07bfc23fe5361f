"""Takes blocks of lines through up to three passes of include/pointwise/lines.h.

The lines run across the channels: they are the rows of a channels-last sample, and the columns of a
planar one. A thread takes a block through all passes while it is in cache. Short rows would leave
most lanes idle, so it first transposes them. Where blocks are few, each is cut into parts instead,
and the passes take turns.
"""

from libc.string cimport memcpy

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport (
    Layout, State, ceil_div, for_each, idx, real, reserve, round_up, scratch, threads_for,
)
from .gemm cimport Epilogue
from .reorder cimport reorder_kernels

include "channel_view.pxi"
include "lines.pxi"


cdef enum:
    FEW_BLOCKS = 8  # Fewer than this are cut into parts, if they are long.
    SHORT_ROW = 24
    TRANSPOSED_SIZE = 4096  # the most elements in a block of short rows


cdef struct LineJob:
    int isa, threads, pass_count
    LinePass passes[3]
    # Derives what a pass reads from what the earlier ones found.
    void (*prepare)(const LineJob* job, const LineSet* block, LinePass next) noexcept nogil
    # Does what is left after the last pass. May be NULL.
    void (*finish)(const LineJob* job, const LineSet* block, idx piece) noexcept nogil
    LineSet all  # the lines of the first sample
    idx samples, x_sample, y_sample
    idx block_lines, blocks  # `blocks` counts those of one sample
    bint transposes

    # What only some operators use.
    double divisor, epsilon
    Epilogue epilogue
    Layout residual


cdef struct LinePlan:
    ChannelwisePlan base
    LineJob job


# One pass over a block whose length is cut into parts.
cdef struct LineParts:
    LineKernel kernel
    LineSet block
    idx parts
    LineStatistics* statistics  # of each part


cdef inline LineSet block_of_lines(const LineJob* job, idx piece) noexcept nogil:
    cdef LineSet block = some_lines(job.all, piece % job.blocks * job.block_lines, job.block_lines)
    advance(&block, piece // job.blocks * job.x_sample, piece // job.blocks * job.y_sample)
    return block


cdef inline LineKernel start_pass(const LineJob* job, const LineSet* block, int i) noexcept nogil:
    job.prepare(job, block, job.passes[i])
    return line_kernels(job.isa).of[<int>job.passes[i]][block.columns]


cdef void run_passes(const LineJob* job, const LineSet* block) noexcept nogil:
    cdef int i
    for i in range(job.pass_count):
        run_pass(start_pass(job, block, i), block)


cdef void run_passes_transposed(const LineJob* job, const LineSet* rows) noexcept nogil:
    cdef real buffer[TRANSPOSED_SIZE]
    cdef LineSet block = rows[0]
    block.x = block.g = block.y = &buffer[0]
    block.columns, block.step, block.y_step = True, job.block_lines, job.block_lines
    reorder_kernels(job.isa).transpose(block.y, block.step, rows.x, rows.step, rows.count,
                                       rows.length, NULL)
    run_passes(job, &block)
    if job.passes[job.pass_count - 1] >= SOFTMAX_OUTPUT:
        reorder_kernels(job.isa).transpose(rows.y, rows.y_step, block.y, block.step, rows.length,
                                           rows.count, NULL)


cdef void take_whole_block(const void* context, idx piece, int worker) noexcept nogil:
    cdef const LineJob* job = <const LineJob*>context
    cdef LineStatistics statistics
    cdef LineSet block = block_of_lines(job, piece)
    start_statistics(&block, &statistics)
    if job.transposes:
        run_passes_transposed(job, &block)
    else:
        run_passes(job, &block)
    if job.finish:
        job.finish(job, &block, piece)


cdef void take_part(const void* context, idx part, int worker) noexcept nogil:
    cdef const LineParts* job = <const LineParts*>context
    cdef LineSet block = job.block
    keep_part(&block, part, job.parts)
    start_statistics(&block, &job.statistics[part])
    memcpy(block.maximum, job.block.maximum, block.count * sizeof(real))
    block.factor, block.shift = job.block.factor, job.block.shift
    run_pass(job.kernel, &block)


cdef void take_block_in_parts(const LineJob* job, idx piece, LineStatistics* each) noexcept nogil:
    cdef LineStatistics whole
    cdef LineParts cut
    cdef idx part, line
    cdef real maximum
    cdef int i
    cut.block, cut.statistics = block_of_lines(job, piece), each
    cut.parts = min(parts_for(cut.block.count * cut.block.length), cut.block.length)
    start_statistics(&cut.block, &whole)
    for i in range(job.pass_count):
        cut.kernel = start_pass(job, &cut.block, i)
        for_each(take_part, &cut, cut.parts, job.threads)
        for part in range(cut.parts):
            for line in range(cut.block.count if job.passes[i] <= FIND_POSITION else 0):
                maximum = each[part].maximum[line]
                if maximum > whole.maximum[line] or maximum != maximum:
                    whole.maximum[line] = maximum
            for line in range(cut.block.count):
                whole.total[line] += each[part].total[line]
    if job.finish:
        job.finish(job, &cut.block, piece)


cdef bint run_lines(
    const ChannelwisePlan* plan, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    cdef LineJob job = (<const LinePlan*>plan).job
    cdef idx piece
    job.all.x, job.all.g, job.all.y, job.epilogue.residual = x, g if g else x, y, g
    if plan.workspace.bytes:
        for piece in range(job.samples * job.blocks):
            take_block_in_parts(&job, piece, <LineStatistics*>workspace)
    else:
        for_each(take_whole_block, &job, job.samples * job.blocks, job.threads)
    return False


cdef LinePlan* plan_lines(
    State* state, ChannelView view, int pass_count, double cycles, bint reads_g,
    Layout* residual=NULL,
) noexcept nogil:
    """Leaves the passes and the two functions to be set. The passes take `cycles` for 32 bytes."""
    cdef bint rows = is_matrix(state, &view, residual), once = pass_count == 1
    cdef LinePlan* plan = <LinePlan*>scratch(state, 1, sizeof(LinePlan))
    if not plan:
        return NULL
    cdef LineJob* job = &plan.job
    job.isa, job.pass_count, job.finish = state.isa, pass_count, NULL
    job.samples, job.x_sample, job.y_sample = view.samples, view.input.sample, view.output.sample
    job.all.count, job.all.length, job.all.columns = view.positions, view.channels, not rows
    job.all.first = 0
    job.transposes = rows and not reads_g and view.channels <= SHORT_ROW and view.positions >= 16
    # A block of rows fits the L1 cache. One of columns is many cache lines wide, and fits the L2
    # if it is read again.
    if rows:
        job.all.step, job.all.y_step = view.input.position, view.output.position
        job.block_lines = max(2048 // view.channels, 1)
        if job.transposes:
            job.block_lines = TRANSPOSED_SIZE // view.channels // 16 * 16
    else:
        job.all.step, job.all.y_step = view.input.channel, view.output.channel
        job.block_lines = round_up(max((1 << 30 if once else 32768) // view.channels, 64), 64)
    job.block_lines = min(job.block_lines, <idx>MOST_LINES)
    job.blocks = ceil_div(view.positions, job.block_lines)
    cdef idx pieces = view.samples * job.blocks
    cdef idx count = view.samples * view.positions * view.channels
    job.threads = threads_for(state, cycles / 32 * count * sizeof(real))
    plan.base.algorithm = b"transposed rows" if job.transposes else b"rows" if rows else b"columns"
    plan.base.run, plan.base.workspace.bytes = run_lines, 0
    if pieces < FEW_BLOCKS and count >= pieces * SMALLEST_PART * (2 if once else 8):
        reserve(&plan.base.workspace, parts_for(count), sizeof(LineStatistics))
    return plan


cdef long double wide_total(
    const LineSet* block, idx line, long double centre, bint squares
) noexcept nogil:
    """The sum of a line's deviations or their squares, in a type in which it cannot overflow."""
    cdef const real* x = block.x + (line if block.columns else line * block.step)
    cdef long double total = 0, d
    cdef idx j
    for j in range(block.length):
        d = x[j * block.step if block.columns else j] - centre
        total += d * d if squares else d
    return total
