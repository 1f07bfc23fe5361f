"""VolumetricFractionalMaxPooling: max pooling over unevenly spaced windows."""

from .common cimport Planes, State, Tensor, Window, idx, planes_of, told

include "pooling_calls.pxi"


cdef void VolumetricFractionalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputT, idx outputW, idx outputH,
    idx poolSizeT, idx poolSizeW, idx poolSizeH, Tensor* indices, const Tensor* randomSamples,
    bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = fractional_window(state, &x, [outputH, outputW, outputT],
                                           [poolSizeH, poolSizeW, poolSizeT], "HWT")
    fractional_pool(state, &x, &window, input, output, indices, randomSamples, with_indices)


cdef void VolumetricFractionalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx outputT,
    idx outputW, idx outputH, idx poolSizeT, idx poolSizeW, idx poolSizeH, const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3), y = planes_of(state, gradOutput, 3)
    told(state, "outputT", outputT, y.size[2])
    told(state, "outputW", outputW, y.size[1])
    told(state, "outputH", outputH, y.size[0])
    cdef Window window = fractional_window(state, &x, &y.size[0],
                                           [poolSizeH, poolSizeW, poolSizeT], "HWT")
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices)
