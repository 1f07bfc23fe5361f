"""VolumetricUpSamplingNearest: repeats each voxel."""

from .common cimport State, Tensor, idx

include "resampling.pxi"


cdef void VolumetricUpSamplingNearest_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx scale_factor
) noexcept nogil:
    resample_forward(state, nearest_call(state, input, 3, scale_factor), input, output)


cdef void VolumetricUpSamplingNearest_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx scale_factor
) noexcept nogil:
    resample_backward(state, nearest_call(state, input, 3, scale_factor), gradOutput, gradInput)
