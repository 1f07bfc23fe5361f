"""TemporalMaxPooling: each feature's maximum over a window of frames."""

from .common cimport POOL_FLOOR, Planes, State, Tensor, Window, idx, sliding, window_over
from .pooling cimport ADD_AT_TAPS

include "pooling_calls.pxi"


cdef void TemporalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx dW,
    bint with_indices,
) noexcept nogil:
    cdef Planes x = frames_of(state, input)
    cdef Window window = window_over(state, &x, sliding(1), sliding(1), sliding(kW, dW), POOL_FLOOR)
    max_pool(state, &x, &window, input, output, indices, with_indices)


cdef void TemporalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx dW,
) noexcept nogil:
    cdef Planes x = frames_of(state, input)
    cdef Window window = window_over(state, &x, sliding(1), sliding(1), sliding(kW, dW), POOL_FLOOR)
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices, ADD_AT_TAPS)
