"""The three verbs of the subsamplings, which are average poolings with a weight and a bias."""

from .calls cimport PoolCall
from .common cimport Planes, State, Tensor, Window, dims, expect_shape, idx, real, reals, scratch
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, scratch_like, start_watch
from .pooling cimport POOL_SUM_CORRELATION

include "pooling_calls.pxi"


cdef void subsampling(
    State* state, const PoolCall* call, const Planes* x, Window window
) noexcept nogil:
    cdef idx c, channels = x.planes
    if call.weight:
        expect_shape(state, call.weight, dims(channels))
        expect_shape(state, call.bias, dims(channels))
        average_pooling(state, call, x, window)
        return

    expect_shape(state, call.gradOutput, pooled_shape(x, &window))
    expect_shape(state, call.gradWeight, dims(channels))
    expect_shape(state, call.gradBias, dims(channels))
    if state.status or not x.batch:
        return
    cdef double* totals = <double*>scratch(state, 2 * channels, sizeof(double))
    cdef Retry retry
    cdef Tensor products = scratch_like(state, call.gradWeight)
    cdef real* increments = reals(&products)
    cdef bint watch = start_watch()
    pool(state, POOL_SUM_CORRELATION, x, &window, call.input, call.gradOutput, totals)
    for c in range(0 if state.status else channels):
        increments[c] = call.scale * totals[c]
        reals(call.gradBias)[c] += call.scale * totals[channels + c]
    if overflowed(watch) and plan_retry(state, &retry, call.input, &products):
        pool(state, POOL_SUM_CORRELATION, x, &window, &retry.source, call.gradOutput, totals)
        for c in range(channels):
            reals(&retry.result)[c] = call.scale * totals[c]
        finish_retry(state, &retry, &products)
        state.report.fell_back = True
    for c in range(0 if state.status else channels):
        reals(call.gradWeight)[c] += increments[c]
