"""SpatialAdaptiveMaxPooling: max pooling to a given size."""

from .common cimport Planes, State, Tensor, Window, idx, planes_of
from .pooling cimport ADD_AT_OFFSETS, to_window_offsets

include "pooling_calls.pxi"


cdef void SpatialAdaptiveMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx owidth, idx oheight,
    bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window(state, &x, oheight, owidth)
    max_pool(state, &x, &window, input, output, indices, with_indices)
    if with_indices:
        to_window_offsets(state, &window, indices)


cdef void SpatialAdaptiveMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    cdef Window window = adaptive_window(state, &x, y.size[1], y.size[2])
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices, ADD_AT_OFFSETS)
