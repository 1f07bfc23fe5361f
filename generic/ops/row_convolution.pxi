"""A depthwise convolution of (N, L, F) arrays where they lie, with features in the vector lanes."""

from libc.string cimport memset

from .common cimport Axis, State, ceil_div, for_each, idx, real, round_up, scratch, threads_for
from .convolution cimport BACKWARD, PARAMETERS, Arrays, Convolution, Direction
from .reorder cimport Transposition, transposed_copy


cdef extern from "conv/row_convolution.h" nogil:
    ctypedef struct Frames:
        const real* data
        idx step

    ctypedef struct FrameKernels:
        void sum_products(real* to, const real* start, Frames a, Frames b, idx count,
                          idx width) nogil
        void add(double* total, const real* x, idx width) nogil

    const FrameKernels* frame_kernels(int isa)


cdef enum:
    LEAST_FEATURES = 16  # a vector's worth on every CPU
    LONGEST_SUM = 64  # a longer one in `real` drifts
    ROW_PIECES = 64


# A piece of work takes a run of the batch's frames.
cdef struct RowJob:
    const FrameKernels* kernels
    Axis axis
    idx features
    Arrays arrays  # with a weight of shape (kW, F)
    bint backward
    idx frames, pieces
    double* totals  # by piece, tap and feature, with the bias as a last tap
    real* sums  # a frame for each worker
    const real* ones


cdef inline bint suits_rows(const Convolution* convolution) noexcept nogil:
    return convolution.groups >= LEAST_FEATURES and convolution.window.taps <= 2 * LONGEST_SUM


cdef void filter_frames(const void* context, idx piece, int worker) noexcept nogil:
    cdef const RowJob* job = <const RowJob*>context
    cdef Axis axis = job.axis
    cdef idx width = job.features, length = axis.size if job.backward else axis.out
    cdef idx frame = job.frames * piece // job.pieces, first, stop, tap
    cdef idx sample = frame // length, t = frame % length
    for frame in range(frame, job.frames * (piece + 1) // job.pieces):
        if job.backward:  # the windows [first, stop) hold frame t
            first = ceil_div(max(t + axis.pad - axis.kernel + 1, 0), axis.stride)
            stop = min((t + axis.pad) // axis.stride + 1, axis.out)
            tap = t + axis.pad - first * axis.stride
            job.kernels.sum_products(
                job.arrays.input + frame * width, NULL,
                Frames(data=job.arrays.output + (sample * axis.out + first) * width, step=width),
                Frames(data=job.arrays.weight + tap * width, step=-axis.stride * width),
                max(stop - first, 0), width,
            )
        else:  # window t holds the frames [first, stop)
            first = max(t * axis.stride - axis.pad, 0)
            stop = min(t * axis.stride - axis.pad + axis.kernel, axis.size)
            tap = first + axis.pad - t * axis.stride
            job.kernels.sum_products(
                job.arrays.output + frame * width, job.arrays.bias,
                Frames(data=job.arrays.input + (sample * axis.size + first) * width, step=width),
                Frames(data=job.arrays.weight + tap * width, step=width), max(stop - first, 0),
                width,
            )
        t += 1
        if t == length:
            sample, t = sample + 1, 0


cdef void correlate_frames(const void* context, idx piece, int worker) noexcept nogil:
    cdef const RowJob* job = <const RowJob*>context
    cdef Axis axis = job.axis
    cdef idx width = job.features, frame = job.frames * piece // job.pieces
    cdef idx last = job.frames * (piece + 1) // job.pieces, sample, t, count, tap, first, stop
    cdef double* totals = job.totals + piece * (axis.kernel + 1) * width
    cdef real* sums = job.sums + worker * round_up(width, 32)
    cdef Frames x
    memset(totals, 0, (axis.kernel + 1) * width * sizeof(double))
    while frame < last:
        sample, t = frame // axis.out, frame % axis.out
        count = min(last - frame, axis.out - t, <idx>LONGEST_SUM)
        for tap in range(axis.kernel + 1):
            first, stop, x = t, t + count, Frames(data=job.ones, step=0)
            if tap < axis.kernel:
                first = max(first, ceil_div(max(axis.pad - tap, 0), axis.stride))
                stop = min(stop, ceil_div(max(axis.size + axis.pad - tap, 0), axis.stride))
                x.data = job.arrays.input + (
                    sample * axis.size + first * axis.stride - axis.pad + tap
                ) * width
                x.step = axis.stride * width
            job.kernels.sum_products(
                sums, NULL, x,
                Frames(data=job.arrays.output + (sample * axis.out + first) * width, step=width),
                max(stop - first, 0), width,
            )
            job.kernels.add(totals + tap * width, sums, width)
        frame += count


cdef void add_row_gradients(State* state, RowJob* job, int threads) noexcept nogil:
    cdef idx i, piece, width = job.features, taps = job.axis.kernel, size = (taps + 1) * width
    job.pieces = min(job.pieces, ceil_div(job.frames, 2 * LONGEST_SUM))
    job.totals = <double*>scratch(state, job.pieces * size, sizeof(double))
    job.sums = <real*>scratch(state, threads * round_up(width, 32), sizeof(real))
    cdef real* ones = <real*>scratch(state, width, sizeof(real))
    if state.status:
        return
    for i in range(width):
        ones[i] = 1
    job.ones = ones
    for_each(correlate_frames, job, job.pieces, threads)
    for piece in range(1, job.pieces):
        for i in range(size):
            job.totals[i] += job.totals[piece * size + i]
    for i in range(width):
        for piece in range(taps):
            job.arrays.weight[i * taps + piece] += <real>(
                job.arrays.scale * job.totals[piece * width + i]
            )
        if job.arrays.bias:
            job.arrays.bias[i] += <real>(job.arrays.scale * job.totals[taps * width + i])


cdef void convolve_rows_in_place(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil:
    if state.status or not convolution.batch:
        return
    cdef RowJob job
    job.kernels, job.axis = frame_kernels(state.isa), convolution.window.axis[2]
    job.features, job.arrays, job.backward = convolution.groups, arrays, direction == BACKWARD
    job.frames = convolution.batch * (job.axis.size if job.backward else job.axis.out)
    job.pieces = min(job.frames, <idx>ROW_PIECES)
    cdef int threads = threads_for(state, 0.2 * job.frames * job.features * (job.axis.kernel + 1))
    if direction == PARAMETERS:
        add_row_gradients(state, &job, threads)
        return
    job.arrays.weight = transposed_copy(
        state, arrays.weight, Transposition(outer=1, first=job.features, second=job.axis.kernel, inner=1)
    )
    if threads == 1:
        job.pieces = 1
    if not state.status:
        for_each(filter_frames, &job, job.pieces, threads)
