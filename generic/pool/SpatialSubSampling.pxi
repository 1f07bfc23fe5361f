"""SpatialSubSampling: each window's sum, times its channel's weight, plus its bias."""

from libc.string cimport memset

from .common cimport (
    POOL_FLOOR, Planes, State, Tensor, Window, ceil_div, dims, expect_shape, idx, planes_of, real,
    reals, round_up, scratch, shape_like, sliding, window_over,
)
from .overflow cimport (
    Retry, finish_retry, for_each_watched, overflowed, plan_retry, scratch_like, start_watch,
)

include "average_layers.pxi"
include "range_pooling.pxi"
include "ranges.pxi"


cdef Window subsampling_window(
    State* state, const Planes* x, idx kW, idx kH, idx dW, idx dH
) noexcept nogil:
    return window_over(state, x, sliding(1), sliding(kH, dH), sliding(kW, dW), POOL_FLOOR)


cdef void SpatialSubSampling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx kH, idx dW, idx dH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    expect_shape(state, weight, dims(x.planes))
    expect_shape(state, bias, dims(x.planes))
    average(state, &x, &window, input, output, NO_DIVISOR, reals(weight), bias)


cdef void SpatialSubSampling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx kH, idx dW, idx dH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    expect_shape(state, weight, dims(x.planes))
    average_gradient(state, &x, &window, input, gradOutput, gradInput, NO_DIVISOR, reals(weight))


cdef enum:
    MOST_SHARES = 64
    SUMS_BYTES = 8 << 10


# The rows are shared out by shape alone, and each share has two totals for each channel.
cdef struct Correlation:
    Strips strips
    const real* gradient
    idx channels, share, block  # the last two in rows
    real* sums  # a block of window sums for each worker
    double* totals


cdef void correlate_share(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Correlation* job = <const Correlation*>context
    cdef idx width = job.strips.boxes.axis[2].out, height = job.strips.boxes.axis[1].out
    cdef idx row = piece * job.share, stop = min(row + job.share, job.strips.rows), column, rows
    cdef idx channel = row // height % job.channels, remaining = height - row % height
    cdef double* totals = job.totals + 2 * piece * job.channels
    cdef Strip strip
    memset(totals, 0, 2 * job.channels * sizeof(double))
    cdef real* sums = job.sums + worker * job.block * width
    strip.room = job.strips.rooms + worker * job.strips.room_size
    while row < stop:
        strip.row, strip.rows = row, min(job.block, stop - row)
        for column in range(job.strips.columns):
            strip.y = sums + place_columns(&job.strips, &strip, column)
            job.strips.kernels.reduce_strip[<int>AVERAGE](&job.strips.boxes, &strip)
        while row < strip.row + strip.rows:
            rows = min(remaining, strip.row + strip.rows - row)
            job.strips.kernels.correlate(totals + 2 * channel, job.gradient + row * width,
                                         sums + (row - strip.row) * width, rows * width)
            row, remaining = row + rows, remaining - rows
            if not remaining:
                channel, remaining = channel + 1 if channel + 1 < job.channels else 0, height


cdef void correlate_windows(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, double scale, Tensor* products, Tensor* gradBias,
) noexcept nogil:
    """Sets `products` to gradWeight's increment, and adds gradBias's unless that is NULL."""
    cdef Correlation job
    cdef int threads = plan_strips(state, &job.strips, input, NULL, x.batch * x.planes, window,
                                   AVERAGE, NO_DIVISOR)
    if state.status:
        return
    cdef idx shares = max(1, min(<idx>MOST_SHARES, input.count // (8192 + 64 * x.planes))), i, c
    job.gradient, job.channels = reals(gradOutput), x.planes
    job.block = ceil_div(SUMS_BYTES // sizeof(real), window.out[2])
    job.block = min(round_up(job.block, job.strips.kernels.lanes), job.strips.rows)
    job.share = round_up(ceil_div(job.strips.rows, shares), job.strips.kernels.lanes)
    shares = ceil_div(job.strips.rows, job.share)
    job.sums = <real*>scratch(state, threads * job.block * window.out[2], sizeof(real))
    job.totals = <double*>scratch(state, 2 * shares * x.planes, sizeof(double))
    if state.status:
        return
    for_each_watched(correlate_share, &job, shares, threads)
    for i in range(1, shares):
        for c in range(2 * x.planes):
            job.totals[c] += job.totals[2 * i * x.planes + c]
    for c in range(x.planes):
        reals(products)[c] = scale * job.totals[2 * c]
        if gradBias:
            reals(gradBias)[c] += scale * job.totals[2 * c + 1]


cdef void SpatialSubSampling_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx kH, idx dW, idx dH, double scale,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = subsampling_window(state, &x, kW, kH, dW, dH)
    expect_shape(state, gradOutput, shape_like(&x, x.planes, &window.out[0]))
    expect_shape(state, gradWeight, dims(x.planes))
    expect_shape(state, gradBias, dims(x.planes))
    if state.status or not input.count:
        return
    cdef Retry retry
    cdef Tensor products = scratch_like(state, gradWeight)
    cdef bint watch = start_watch()
    correlate_windows(state, &x, &window, input, gradOutput, scale, &products, gradBias)
    if overflowed(watch) and plan_retry(state, &retry, input, &products):
        correlate_windows(state, &x, &window, &retry.source, gradOutput, scale, &retry.result, NULL)
        finish_retry(state, &retry, &products)
    cdef idx c
    for c in range(0 if state.status else products.count):
        reals(gradWeight)[c] += reals(&products)[c]
