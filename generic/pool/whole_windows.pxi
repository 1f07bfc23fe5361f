"""Max pooling of windows that lie wholly inside the input, each pooled on its own.

This repeats the work that windows share, but its vectors are full however short the rows are: they
hold consecutive outputs, across rows, slices and planes. The output is a nest of four levels
(plane, T, H, W). A piece is a few items of one level, so one table lists the windows of any piece.
"""

from libc.stdint cimport int32_t

from .common cimport Axis, ceil_div, for_each, idx, real, round_up

include "peaks.pxi"
include "ranges.pxi"


cdef enum:
    LISTED_WINDOWS = 512
    LISTED_ROWS = 256  # of one window
    FEWEST_WINDOWS = 64  # fills a vector, even without those that are left over
    LEFT_OVER = 3  # the last windows, after which a load could leave the input
    WINDOWS_AHEAD_BYTES = 4 << 10


cdef struct WindowPooling:
    const PoolingKernels* kernels
    Windows windows
    const real* x
    real* y
    idx* indices  # may be NULL
    idx volume, outputs
    idx extent[4]  # of each level
    idx step[4]  # in the input
    int level  # the one that is cut
    idx parts  # into so many
    idx inner  # outputs in one of its items


cdef bint windows_can_be_listed(const Axis* axis, idx outputs) noexcept nogil:
    cdef int i
    for i in range(3):
        if axis[i].pad or (axis[i].out - 1) * axis[i].stride + span_of(&axis[i]) > axis[i].size:
            return False
    return outputs >= FEWEST_WINDOWS and axis[0].kernel * axis[1].kernel <= LISTED_ROWS


cdef void pool_listed_windows(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WindowPooling* job = <const WindowPooling*>context
    cdef idx extent = job.extent[job.level], outer = piece // job.parts, part = piece % job.parts
    cdef idx size = extent // job.parts, longer = extent % job.parts
    cdef idx item = part * size + min(part, longer), start = item * job.step[job.level]
    cdef idx first = (outer * extent + item) * job.inner
    cdef idx stop = min(first + (size + (part < longer)) * job.inner, job.outputs - LEFT_OVER)
    cdef idx unwanted[LISTED_WINDOWS]
    cdef idx* indices = job.indices + first if job.indices else &unwanted[0]
    cdef int level
    for level in range(job.level - 1, -1, -1):
        start += outer % job.extent[level] * job.step[level]
        outer //= job.extent[level]
    job.kernels.whole_windows(job.y + first, indices, job.x + start, start % job.volume,
                              &job.windows, stop - first)


cdef void list_windows(const WindowPooling* job, idx* starts, int32_t* positions) noexcept nogil:
    cdef idx count = 1, items, i
    cdef int level
    starts[0] = 0
    for level in range(3, job.level - 1, -1):
        items = ceil_div(job.extent[level], job.parts if level == job.level else 1)
        for i in range(count, count * items):
            starts[i] = starts[i - count] + job.step[level]
        count *= items
    cdef idx period = job.inner if job.level == 0 else count
    for i in range(count):
        positions[i] = starts[i] if i < period else positions[i - period]


cdef void pool_whole_windows(
    const PoolingKernels* kernels, const real* x, real* y, idx* indices, idx planes,
    const Axis* axis, int threads,
) noexcept nogil:
    """Fills all outputs but the last LEFT_OVER."""
    cdef WindowPooling job
    cdef idx starts[LISTED_WINDOWS]
    cdef int32_t positions[LISTED_WINDOWS]
    cdef int32_t offsets[LISTED_ROWS]
    cdef int i
    job.kernels, job.x, job.y, job.indices = kernels, x, y, indices
    job.volume, job.outputs = 1, planes
    for i in range(2, -1, -1):
        job.extent[i + 1], job.step[i + 1] = axis[i].out, axis[i].stride * job.volume
        job.volume *= axis[i].size
        job.outputs *= axis[i].out
    job.extent[0], job.step[0] = planes, job.volume
    job.windows.rows, job.windows.offsets = axis[0].kernel * axis[1].kernel, &offsets[0]
    job.windows.taps, job.windows.dilation = axis[2].kernel, axis[2].dilation
    for i in range(job.windows.rows):
        offsets[i] = (i // axis[1].kernel * axis[0].dilation * axis[1].size
                      + i % axis[1].kernel * axis[1].dilation) * axis[2].size

    job.level, job.inner = 3, 1
    while job.level > 0 and job.inner * job.extent[job.level] <= LISTED_WINDOWS:
        job.inner *= job.extent[job.level]
        job.level -= 1
    cdef idx extent = job.extent[job.level], outer = job.outputs // job.inner // extent
    cdef idx most = min(LISTED_WINDOWS, max(job.outputs // (8 * threads), 4 * FEWEST_WINDOWS))
    job.parts = ceil_div(extent, max(most // job.inner, 1))
    list_windows(&job, &starts[0], &positions[0])
    job.windows.starts, job.windows.positions = &starts[0], &positions[0]
    job.windows.ahead = round_up(WINDOWS_AHEAD_BYTES // sizeof(real), job.step[job.level])
    for_each(pool_listed_windows, &job, outer * job.parts, threads)
