"""Fractional max pooling: windows of one size, placed by each plane's random samples.

A piece lists the windows of a run of outputs, which are then pooled whole.
"""

from libc.stdint cimport int32_t

from .common cimport Axis, Planes, State, Window, ceil_div, for_each, idx, real, threads_for

include "window_lists.pxi"


cdef enum:
    LISTED_WINDOWS = 512  # In a piece.


cdef struct FractionalPooling:
    int isa
    WindowList windows
    const real* x
    const real* samples
    real* y
    idx* indices  # May be NULL.
    const Axis* axis
    double ratio[3]  # The mean distance between windows.
    idx axes, volume, outputs


cdef inline idx window_start(const FractionalPooling* job, idx plane, int i, idx o) noexcept nogil:
    cdef idx last = job.axis[i].size - job.axis[i].kernel
    if o == job.axis[i].out - 1:
        return last
    cdef double sample = job.samples[plane * job.axes + 2 - i]
    return min(<idx>((o + sample) * job.ratio[i]) - <idx>(sample * job.ratio[i]), last)


cdef void list_fractional_windows(
    const FractionalPooling* job, idx first, idx count, idx* starts, int32_t* positions
) noexcept nogil:
    cdef idx columns[LISTED_WINDOWS]
    cdef const Axis* axis = job.axis
    cdef idx width = axis[2].out, row = first // width, o = first % width
    cdef idx h = row % axis[1].out, t = row // axis[1].out % axis[0].out
    cdef idx plane = row // axis[1].out // axis[0].out, listed = -1, done = 0, n, i, corner, offset
    while done < count:
        n = min(width - o, count - done)
        if plane != listed:
            for i in range(n):
                columns[i] = window_start(job, plane, 2, o + i)
            listed = plane if o == 0 else -1
        corner = (window_start(job, plane, 0, t) * axis[1].size
                  + window_start(job, plane, 1, h)) * axis[2].size
        offset = plane * job.volume + corner
        for i in range(n):
            positions[done + i], starts[done + i] = corner + columns[i], offset + columns[i]
        done, o, h = done + n, 0, h + 1
        if h == axis[1].out:
            h, t = 0, t + 1
            if t == axis[0].out:
                t, plane = 0, plane + 1


cdef void pool_fractional_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const FractionalPooling* job = <const FractionalPooling*>context
    cdef idx starts[LISTED_WINDOWS]
    cdef idx unwanted[LISTED_WINDOWS]
    cdef int32_t positions[LISTED_WINDOWS]
    cdef idx first = piece * LISTED_WINDOWS, count = min(<idx>LISTED_WINDOWS, job.outputs - first)
    cdef WindowList windows = job.windows
    list_fractional_windows(job, first, count, &starts[0], &positions[0])
    windows.starts, windows.positions = &starts[0], &positions[0]
    pool_window_list(job.isa, &windows, job.axis, job.x, 0, job.y + first,
                     job.indices + first if job.indices else &unwanted[0], count,
                     job.outputs - first)


cdef void fractional_max_pool(
    State* state, const Planes* x, const Window* window, const real* input, const real* samples,
    real* output, idx* indices,
) noexcept nogil:
    cdef FractionalPooling job
    cdef const Axis* axis = &window.axis[0]
    cdef int i
    job.windows = list_window_rows(state, axis)
    if state.status:
        return
    job.isa, job.x, job.samples = state.isa, input, samples
    job.y, job.indices, job.axis, job.axes = output, indices, axis, x.axes
    job.volume, job.outputs = x.volume, x.batch * x.planes * window.out_volume
    for i in range(3):
        job.ratio[i] = <double>(axis[i].size - axis[i].kernel) / max(axis[i].out - 1, 1)
    for_each(pool_fractional_piece, &job, ceil_div(job.outputs, LISTED_WINDOWS),
             threads_for(state, job.outputs * (3 + 0.5 * job.windows.rows * axis[2].kernel)))
