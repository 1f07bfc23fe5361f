"""Fractional max pooling: windows of one size, placed by each plane's random samples.

A piece lists the windows of a run of outputs, which are then pooled whole, one in each lane.
"""

from libc.stdint cimport INT32_MAX, int32_t

from .common cimport (
    THNN_VALUE_ERROR, Axis, Planes, Shape, State, Tensor, Window, ceil_div, dims, expect_shape,
    fail, for_each, idx, real, reals, scratch, shape_like, sliding, threads_for,
)

include "peaks.pxi"
include "whole_windows.pxi"


cdef struct FractionalPooling:
    const PoolingKernels* kernels
    Windows windows
    const real* x
    const real* samples
    real* y
    idx* indices  # may be NULL
    const Axis* axis
    double ratio[3]  # the mean distance between windows
    idx axes, volume, outputs
    bint in_lanes  # the positions fit in one


cdef Window fractional_window(
    State* state, const Planes* x, const idx* out, const idx* kernel, const char* letters
) noexcept nogil:
    """`letters` are the axes' names in THNN. The stride of 1 only bounds how windows overlap."""
    cdef Window window
    cdef int i
    window.out_volume = 1
    for i in range(3):
        window.axis[i] = sliding(1)
        if i < 3 - x.axes:
            pass
        elif not 1 <= kernel[i] < x.size[i]:
            fail(state, THNN_VALUE_ERROR,
                 "poolSize%c is %lld, expected 1 or more and below input's length %lld",
                 letters[i], kernel[i], x.size[i])
        elif not 1 <= out[i] <= x.size[i] - kernel[i]:
            fail(state, THNN_VALUE_ERROR,
                 "output%c is %lld, expected 1 to %lld, input's length less poolSize%c",
                 letters[i], out[i], x.size[i] - kernel[i], letters[i])
        else:
            window.axis[i] = Axis(size=x.size[i], out=out[i], kernel=kernel[i], stride=1, pad=0,
                                  pad_end=0, dilation=1)
        window.out[i] = window.axis[i].out
        window.out_volume *= window.out[i]
    return window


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


cdef idx peak_of_window(const FractionalPooling* job, idx start) noexcept nogil:
    cdef const Axis* axis = job.axis
    cdef idx t, h, at, row, best = start
    for t in range(axis[0].kernel):
        for h in range(axis[1].kernel):
            row = start + (t * axis[1].size + h) * axis[2].size
            for at in range(row, row + axis[2].kernel):
                if job.x[at] > job.x[best] or job.x[at] != job.x[at]:
                    best = at
    return best


cdef void pool_fractional_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const FractionalPooling* job = <const FractionalPooling*>context
    cdef idx starts[LISTED_WINDOWS]
    cdef idx unwanted[LISTED_WINDOWS]
    cdef int32_t positions[LISTED_WINDOWS]
    cdef idx first = piece * LISTED_WINDOWS, count = min(<idx>LISTED_WINDOWS, job.outputs - first)
    cdef idx* indices = job.indices + first if job.indices else &unwanted[0]
    cdef idx done = min(count, job.outputs - LEFT_OVER - first), i, best
    cdef Windows windows = job.windows
    list_fractional_windows(job, first, count, &starts[0], &positions[0])
    if job.in_lanes and done >= job.kernels.lanes:
        windows.starts, windows.positions = &starts[0], &positions[0]
        job.kernels.whole_windows(job.y + first, indices, job.x, 0, &windows, done)
    else:
        done = 0
    for i in range(done, count):
        best = peak_of_window(job, starts[i])
        job.y[first + i], indices[i] = job.x[best], best % job.volume


cdef void check_samples(State* state, const Tensor* samples) noexcept nogil:
    """1 passes, since a sample just below it may have been rounded up to float32."""
    cdef idx i
    for i in range(0 if state.status else samples.count):
        if not 0 <= reals(samples)[i] <= 1:
            fail(state, THNN_VALUE_ERROR, "%s holds %g at flat position %lld, expected 0 to 1",
                 samples.name, <double>reals(samples)[i], i)
            return


cdef void fractional_max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices, const Tensor* samples, bint with_indices,
) noexcept nogil:
    cdef Shape shape = shape_like(x, x.planes, &window.out[0])
    expect_shape(state, samples, dims(x.batch, x.planes, x.axes))
    shape_maxima(state, output, shape, indices, shape, with_indices)
    check_samples(state, samples)
    if state.status or not output.count:
        return
    cdef FractionalPooling job
    cdef const Axis* axis = &window.axis[0]
    cdef idx i, rows = axis[0].kernel * axis[1].kernel
    cdef int32_t* offsets = <int32_t*>scratch(state, rows, sizeof(int32_t))
    if state.status:
        return
    job.kernels, job.x, job.samples = pooling_kernels(state.isa), reals(input), reals(samples)
    job.y, job.indices = reals(output), <idx*>indices.data
    job.axis, job.axes, job.volume, job.outputs = axis, x.axes, x.volume, output.count
    job.in_lanes = x.volume <= INT32_MAX
    for i in range(3):
        job.ratio[i] = <double>(axis[i].size - axis[i].kernel) / max(axis[i].out - 1, 1)
    for i in range(rows):
        offsets[i] = (i // axis[1].kernel * axis[1].size + i % axis[1].kernel) * axis[2].size
    job.windows = Windows(starts=NULL, positions=NULL, offsets=offsets, rows=rows,
                          taps=axis[2].kernel, dilation=1,
                          ahead=WINDOWS_AHEAD_BYTES // sizeof(real))
    for_each(pool_fractional_piece, &job, ceil_div(output.count, LISTED_WINDOWS),
             threads_for(state, output.count * (3 + 0.5 * rows * axis[2].kernel)))
