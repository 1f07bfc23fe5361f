"""Max pooling over up to three axes: picks the layout that is estimated to be fastest."""

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX

from .common cimport (
    Axis, Planes, Shape, State, Tensor, Window, ceil_div, for_each, idx, real, reals, round_up,
    shape_like, threads_for,
)

include "peaks.pxi"
include "range_pooling.pxi"
include "ranges.pxi"
include "tiles.pxi"
include "whole_windows.pxi"


cdef void pool_one_by_one(const MaxPooling* job, idx row, idx begin, idx end) noexcept nogil:
    cdef const Axis* axis = &job.axis[0]
    cdef const real* x = job.x + row // (axis[0].out * axis[1].out) * job.volume
    cdef Taps t = taps_inside(&axis[0], row // axis[1].out % axis[0].out)
    cdef Taps h = taps_inside(&axis[1], row % axis[1].out)
    cdef Taps w
    cdef idx o, i, j, _, at, index
    cdef real best
    for o in range(begin, end):
        w = taps_inside(&axis[2], o)
        best, index = -INFINITY, -1
        for i in range(t.count):
            for j in range(h.count):
                at = (job.origin + (t.first + i * axis[0].dilation) * job.slice_step
                      + (h.first + j * axis[1].dilation) * job.row_step + w.first)
                for _ in range(w.count):
                    if x[at] > best or x[at] != x[at] or index < 0:
                        best, index = x[at], at
                    at += axis[2].dilation
        job.y[row * axis[2].out + o] = best
        if job.indices:
            job.indices[row * axis[2].out + o] = index


cdef void pool_row_one_by_one(const void* context, idx row, int worker) noexcept nogil:
    cdef const MaxPooling* job = <const MaxPooling*>context
    pool_one_by_one(job, row, 0, job.axis[2].out)


cdef void drop_unused_rows(MaxPooling* job) noexcept nogil:
    """Where H's stride and dilation share a factor, only every such row is in any window."""
    cdef Axis* h = &job.axis[1]
    cdef idx factor = h.stride if h.out > 1 else h.dilation, other = h.dilation
    while other:
        factor, other = other, factor % other
    cdef idx first = round_up(h.pad, factor) - h.pad
    job.origin, job.row_step = first * job.axis[2].size, min(factor, h.size) * job.axis[2].size
    h.size, h.pad = (h.size - first + factor - 1) // factor, ceil_div(h.pad, factor)
    h.stride, h.dilation = ceil_div(h.stride, factor), h.dilation // factor


cdef double cycles_in(const MaxPooling* job, Strategy layout) noexcept nogil:
    """Roughly how long the job takes in a layout, or infinity if that cannot do it."""
    cdef Axis t = job.axis[0], h = job.axis[1], w = job.axis[2]
    cdef idx lanes = job.kernels.lanes, quad = 16 // sizeof(real)
    cdef double planes = job.planes, vectors = ceil_div(w.out, lanes), along, across = 0, finish = 3
    cdef double t_taps = min(t.kernel, t.size), h_taps = min(h.kernel, h.size)
    cdef double slices = min(t.size, t.out * t_taps), rows = h.out * h_taps
    if layout == ONE_BY_ONE:
        return planes * job.out_volume * (10 + 3 * t_taps * h_taps * min(w.kernel, w.size))
    if span_of(&w) > 3 * w.size + 64 or job.volume + 2 * span_of(&w) + lanes * w.stride > INT32_MAX:
        return INFINITY
    if layout == WINDOWS:
        if not job.listable:
            return INFINITY
        along = 2.0 * w.kernel + lanes * ceil_div(w.kernel, max(quad // w.dilation, 1))
        return 2000 + planes * job.out_volume / lanes * (15 + t_taps * h_taps * along)
    if shares_rows(&h):
        rows, across = h.size, 1 + 2 * h_taps
    if layout == NEIGHBOURS:
        if w.stride > 2 and w.dilation > 1:
            return INFINITY
        along = 0.75 * lanes * ceil_div(w.kernel, quad)
        if w.stride <= 2:
            along = 0.5 * w.stride * w.kernel
        along = vectors * (30 + rows * (2 + 2.0 * w.kernel + along))
    elif layout == GATHERED:
        along = 4 + w.kernel * (2 + 0.6 * lanes)
        along = 100 + vectors * (30 + rows / max(1, lanes // w.out) * along)
    else:
        if planes < lanes or inputs_under(&h, 1) * job.row_step * lanes * sizeof(real) > RING_BYTES:
            return INFINITY
        planes, vectors, finish = ceil_div(job.planes, lanes), w.out, 17
        along = 3.0 * h.size * w.size + w.out * (15 + rows * (1 + 2.0 * w.kernel))
    return planes * (slices * (100 + along + h.out * vectors * across)
                     + t.out * (30 + h.out * vectors * (finish + 2 * t_taps)))


cdef void max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices, bint with_indices,
) noexcept nogil:
    """Shapes and fills the output and the indices."""
    cdef Shape shape = shape_like(x, x.planes, &window.out[0])
    shape_maxima(state, output, shape, indices, shape, with_indices)
    if state.status or not output.count:
        return

    cdef MaxPooling job
    job.kernels = pooling_kernels(state.isa)
    job.x, job.y, job.indices = reals(input), reals(output), <idx*>indices.data
    job.planes, job.volume, job.out_volume = x.batch * x.planes, x.volume, window.out_volume
    cdef Window turned = with_long_rows(window)
    cdef int i
    for i in range(3):
        job.axis[i] = turned.axis[i]
        if turned.out[i] == 1:
            job.axis[i].stride = 1
    job.slice_step = job.axis[1].size * job.axis[2].size
    cdef Axis axes[3]  # with all their rows
    axes = job.axis
    job.listable = windows_can_be_listed(&axes[0], output.count)
    drop_unused_rows(&job)

    job.layout = ONE_BY_ONE
    cdef double cycles = cycles_in(&job, ONE_BY_ONE), other
    if not only_padding(window):
        for i in range(<int>ONE_BY_ONE):
            other = cycles_in(&job, <Strategy>i) + 300
            if other < cycles:
                job.layout, cycles = <Strategy>i, other
    # Without indices, the engine of the sums is faster, except where it has to transpose.
    cdef bint slides = job.axis[2].stride <= 2 and 2 * job.axis[2].out > job.kernels.lanes
    if not with_indices and (job.layout != WINDOWS or slides or covers_the_plane(window)):
        pool_ranges(state, x, window, input, output, MAXIMUM, NO_DIVISOR)
        return
    cdef int threads = threads_for(state, cycles)
    cdef idx last, width = job.axis[2].out
    if job.layout == ONE_BY_ONE:
        for_each(pool_row_one_by_one, &job, output.count // width, threads)
    elif job.layout == WINDOWS:
        pool_whole_windows(job.kernels, job.x, job.y, job.indices, job.planes, &axes[0], threads)
        for last in range(output.count - LEFT_OVER, output.count):
            pool_one_by_one(&job, last // width, last % width, last % width + 1)
    else:
        pool_tiles(state, &job, threads)
