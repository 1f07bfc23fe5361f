"""VolumetricUpSamplingTrilinear: interpolates a volume to another size."""

from .common cimport State, Tensor, idx

include "resampling.pxi"


cdef void VolumetricUpSamplingTrilinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputDepth, idx outputHeight,
    idx outputWidth, bint align_corners,
) noexcept nogil:
    interpolate_forward(state, input, output, 3, outputDepth, outputHeight, outputWidth,
                        align_corners)


cdef void VolumetricUpSamplingTrilinear_updateGradInput(
    State* state, const Tensor* gradOutput, Tensor* gradInput, idx nbatch, idx nchannels,
    idx inputDepth, idx inputHeight, idx inputWidth, idx outputDepth, idx outputHeight,
    idx outputWidth, bint align_corners,
) noexcept nogil:
    interpolate_backward(state, gradOutput, gradInput, 3, nbatch, nchannels, inputDepth,
                         inputHeight, inputWidth, outputDepth, outputHeight, outputWidth,
                         align_corners)
