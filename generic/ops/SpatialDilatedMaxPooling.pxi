"""SpatialDilatedMaxPooling: the maximum of each window, and its position."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, Planes, State, Tensor, Window, idx, planes_of, sliding, window_over,
)

include "pooling_calls.pxi"


cdef void SpatialDilatedMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, idx dilationW, idx dilationH, bint ceil_mode, bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(
        state, &x, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
        POOL_CEIL if ceil_mode else POOL_FLOOR)
    max_pool(state, &x, &window, input, output, indices, with_indices)


cdef void SpatialDilatedMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, idx dilationW,
    idx dilationH, bint ceil_mode,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(
        state, &x, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
        POOL_CEIL if ceil_mode else POOL_FLOOR)
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices)
