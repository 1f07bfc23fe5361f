"""SpatialUpSamplingBilinear: interpolates an image to another size."""

from .common cimport State, Tensor, idx

include "resampling.pxi"


cdef void SpatialUpSamplingBilinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputHeight, idx outputWidth,
    bint align_corners,
) noexcept nogil:
    interpolate_forward(state, input, output, 2, 1, outputHeight, outputWidth, align_corners)


cdef void SpatialUpSamplingBilinear_updateGradInput(
    State* state, const Tensor* gradOutput, Tensor* gradInput, idx nbatch, idx nchannels,
    idx inputHeight, idx inputWidth, idx outputHeight, idx outputWidth, bint align_corners,
) noexcept nogil:
    interpolate_backward(state, gradOutput, gradInput, 2, nbatch, nchannels, 1, inputHeight,
                         inputWidth, 1, outputHeight, outputWidth, align_corners)
