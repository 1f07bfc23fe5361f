"""The gradient of PReLU's slopes: for each channel, the sum of x * g where x is not positive."""

from libc.string cimport memset

from .channelwise cimport ChannelView
from .common cimport State, ceil_div, for_each, idx, real, scratch, threads_for

include "lines.pxi"


# A piece of work sums one part of a block of channels. The parts divide the samples if there are
# enough of them, and otherwise the length of each line.
cdef struct SlopeSums:
    LineKernel kernel
    LineSet all  # the channels of the first sample as rows, or of every sample as columns
    idx samples, block_lines, parts
    double* sums  # of shape (parts, channels)


cdef void sum_slopes(const void* context, idx piece, int worker) noexcept nogil:
    cdef const SlopeSums* job = <const SlopeSums*>context
    cdef LineStatistics statistics
    cdef idx blocks = ceil_div(job.all.count, job.block_lines), part = piece // blocks, line
    cdef idx first = piece % blocks * job.block_lines, sample = job.all.count * job.all.length
    cdef idx begin = 0, end = job.samples
    cdef LineSet block = some_lines(job.all, first, job.block_lines)
    if job.samples >= job.parts:
        begin, end = part_start(end, part, job.parts), part_start(end, part + 1, job.parts)
    else:
        keep_part(&block, part, job.parts)
    advance(&block, begin * sample, 0)
    cdef double* sums = job.sums + part * job.all.count + first
    memset(sums, 0, block.count * sizeof(double))
    while begin < end:
        start_statistics(&block, &statistics)
        for _ in range(min(end - begin, <idx>LONGEST_STRETCH)):
            run_pass(job.kernel, &block)
            advance(&block, sample, 0)
        for line in range(block.count):
            sums[line] += block.total[line]
        begin += LONGEST_STRETCH


cdef void add_slope_gradient(
    State* state, real* gradient, double scale, const real* x, const real* g, ChannelView v
) noexcept nogil:
    cdef bint columns = v.positions == 1
    cdef idx count = v.samples * v.channels * v.positions, channel, part
    cdef SlopeSums job
    job.kernel = line_kernels(state.isa).of[<int>SUM_NEGATIVE_PRODUCT][columns]
    job.all.x, job.all.g, job.all.y, job.all.y_step = x, g, <real*>x, 0
    job.all.count, job.all.columns, job.all.first = v.channels, columns, 0
    if columns:
        job.all.length, job.all.step, job.samples = v.samples, v.channels, 1
        job.block_lines = MOST_LINES
    else:
        job.all.length, job.all.step, job.samples = v.positions, v.positions, v.samples
        job.block_lines = min(ceil_div(8192, v.positions), <idx>MOST_LINES)
    cdef idx blocks = ceil_div(v.channels, job.block_lines)
    job.parts = min(parts_for(count // blocks), ceil_div(MOST_PARTS, blocks))
    job.sums = <double*>scratch(state, job.parts * v.channels, sizeof(double))
    if state.status:
        return
    for_each(sum_slopes, &job, job.parts * blocks, threads_for(state, count * sizeof(real) / 10.0))
    for channel in range(v.channels):
        for part in range(1, job.parts):
            job.sums[channel] += job.sums[part * v.channels + channel]
        gradient[channel] += scale * job.sums[channel]
