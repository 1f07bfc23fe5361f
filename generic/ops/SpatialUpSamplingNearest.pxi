"""SpatialUpSamplingNearest: repeats each pixel."""

from .common cimport State, Tensor, idx

include "resampling.pxi"


cdef void SpatialUpSamplingNearest_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx scale_factor
) noexcept nogil:
    resample_forward(state, nearest_call(state, input, 2, scale_factor), input, output)


cdef void SpatialUpSamplingNearest_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx scale_factor
) noexcept nogil:
    resample_backward(state, nearest_call(state, input, 2, scale_factor), gradOutput, gradInput)
