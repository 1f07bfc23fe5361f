"""SpatialAdaptiveAveragePooling: average pooling to a given size."""

from .common cimport Planes, State, Tensor, Window, idx, planes_of
from .pooling cimport TAPS_IN_INPUT

include "pooling_calls.pxi"


cdef void SpatialAdaptiveAveragePooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx owidth, idx oheight
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window(state, &x, oheight, owidth)
    average(state, &x, &window, input, output, TAPS_IN_INPUT)


cdef void SpatialAdaptiveAveragePooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    cdef Window window = adaptive_window(state, &x, y.size[1], y.size[2])
    average_gradient(state, &x, &window, input, gradOutput, gradInput, TAPS_IN_INPUT)
