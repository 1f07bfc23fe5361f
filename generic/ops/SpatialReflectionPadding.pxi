"""SpatialReflectionPadding: pads an image with its mirror image."""

from .common cimport State, Tensor, idx
from .resample cimport REFLECT

include "resampling.pxi"


cdef void SpatialReflectionPadding_updateOutput(
    State* state, const Tensor* input, Tensor* output,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    resample_forward(state, spatial_padding(state, REFLECT, input, pad_l, pad_r, pad_t, pad_b),
                     input, output)


cdef void SpatialReflectionPadding_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    resample_backward(state, spatial_padding(state, REFLECT, input, pad_l, pad_r, pad_t, pad_b),
                      gradOutput, gradInput)
