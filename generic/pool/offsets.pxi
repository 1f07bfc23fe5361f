"""The max poolings whose indices count from the start of each window: temporal and adaptive."""

from libc.stdint cimport INT32_MAX

from .common cimport (
    POOL_FLOOR, THNN_VALUE_ERROR, Axis, Planes, Shape, State, Tensor, Window, ceil_div, dims, fail,
    for_each, idx, real, reals, refuse_shape, round_up, sliding, threads_for, window_over,
)

include "range_pooling.pxi"
include "ranges.pxi"


cdef extern from "pool/range_peaks.h" nogil:
    ctypedef struct Frames:
        const real* x
        real* y
        idx* offsets
        idx rows, width, pitch, stride, taps

    ctypedef struct RangePeakKernels:
        void pool_frames(const Frames* frames) nogil
        void pool_strip(const Boxes* boxes, const Strip* strip, idx* rows, idx* columns) nogil

    const RangePeakKernels* range_peak_kernels(int isa)


cdef enum:
    TAPS_IN_FRAME_TILE = 1 << 14


cdef struct FramePooling:
    const RangePeakKernels* kernels
    Frames all  # of one sample
    idx samples, length
    idx group, height, width  # samples, rows and columns of a piece
    idx bands, strips


cdef struct AdaptivePooling:
    const RangePeakKernels* kernels
    Strips strips
    idx* rows
    idx* columns


cdef Window temporal_window(
    State* state, Planes* x, const Tensor* input, idx kW, idx dW
) noexcept nogil:
    """Sets x to planes of (L, F), and returns a window that slides along L."""
    cdef bint batched = input.ndim == 3
    x[0] = Planes(axes=1, batched=batched, batch=1, planes=1, size=[1, 1, 1], volume=1)
    if 2 <= input.ndim <= 3 and input.size[batched] and input.size[batched + 1]:
        x.batch, x.size[2] = input.size[0] if batched else 1, input.size[batched]
        x.planes = input.size[batched + 1]
    else:
        refuse_shape(state, input, "([N,] L, F), empty only in N")
    return window_over(state, x, sliding(1), sliding(1), sliding(kW, dW), POOL_FLOOR)


cdef inline Shape temporal_shape(const Planes* x, const Window* window) noexcept nogil:
    return dims(x.batch, window.out[2], x.planes) if x.batched else dims(window.out[2], x.planes)


cdef void pool_frames_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const FramePooling* job = <const FramePooling*>context
    cdef Frames frames = job.all
    cdef idx left = piece % job.strips * job.width
    cdef idx top = piece // job.strips % job.bands * job.height
    cdef idx first = piece // job.strips // job.bands * job.group, sample, at
    frames.rows = min(job.height, job.all.rows - top)
    frames.width = min(job.width, frames.pitch - left)
    for sample in range(first, min(first + job.group, job.samples)):
        at = (sample * job.all.rows + top) * frames.pitch + left
        frames.x = job.all.x + (sample * job.length + top * frames.stride) * frames.pitch + left
        frames.y, frames.offsets = job.all.y + at, job.all.offsets + at if job.all.offsets else NULL
        job.kernels.pool_frames(&frames)


cdef void temporal_max_pool(
    State* state, const Planes* x, const Axis* axis, const Tensor* input, Tensor* output,
    Tensor* indices,
) noexcept nogil:
    cdef FramePooling job
    job.kernels, job.samples, job.length = range_peak_kernels(state.isa), x.batch, axis.size
    job.all = Frames(x=reals(input), y=reals(output), offsets=<idx*>indices.data, rows=axis.out,
                     width=x.planes, pitch=x.planes, stride=axis.stride, taps=axis.kernel)
    cdef idx tile = max(TAPS_IN_FRAME_TILE // axis.kernel, 64)  # outputs
    job.width = min(x.planes, round_up(tile, 16))
    job.height = min(axis.out, max(tile // job.width, 1))
    job.group = max(tile // (job.height * job.width), 1)
    job.strips, job.bands = ceil_div(x.planes, job.width), ceil_div(axis.out, job.height)
    for_each(pool_frames_piece, &job, ceil_div(x.batch, job.group) * job.bands * job.strips,
             threads_for(state, output.count * (1 + axis.kernel * max(0.3, 2.0 / x.planes))))


cdef Shape offsets_shape(Shape shape) noexcept nogil:
    """(2, *shape)."""
    cdef int i
    for i in range(shape.ndim, 0, -1):
        shape.size[i] = shape.size[i - 1]
    shape.ndim, shape.size[0] = shape.ndim + 1, 2
    return shape


cdef void pool_adaptive_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const AdaptivePooling* job = <const AdaptivePooling*>context
    cdef Strip strip = strip_of(&job.strips, piece, worker)
    cdef idx at = strip.y - job.strips.y
    job.kernels.pool_strip(&job.strips.boxes, &strip, job.rows + at, job.columns + at)


cdef void adaptive_max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices,
) noexcept nogil:
    cdef AdaptivePooling job
    cdef int threads = plan_strips(state, &job.strips, input, reals(output), x.batch * x.planes,
                                   window, MAXIMUM, NO_DIVISOR, 2.5)
    if state.status:
        return
    if max(job.strips.boxes.axis[1].longest, job.strips.boxes.axis[2].longest) > INT32_MAX:
        fail(state, THNN_VALUE_ERROR, "owidth and oheight give windows longer than %d", INT32_MAX)
        return
    job.kernels, job.rows = range_peak_kernels(state.isa), <idx*>indices.data
    job.columns = job.rows + output.count
    for_each(pool_adaptive_piece, &job, job.strips.bands * job.strips.columns, threads)
