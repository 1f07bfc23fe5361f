"""SpatialFractionalMaxPooling: max pooling over unevenly spaced windows."""

from .common cimport Planes, State, Tensor, Window, idx, planes_of, told

include "pooling_calls.pxi"


cdef void SpatialFractionalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputW, idx outputH, idx poolSizeW,
    idx poolSizeH, Tensor* indices, const Tensor* randomSamples, bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = fractional_window(state, &x, [1, outputH, outputW],
                                           [1, poolSizeH, poolSizeW], "THW")
    fractional_pool(state, &x, &window, input, output, indices, randomSamples, with_indices)


cdef void SpatialFractionalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx outputW,
    idx outputH, idx poolSizeW, idx poolSizeH, const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    told(state, "outputW", outputW, y.size[2])
    told(state, "outputH", outputH, y.size[1])
    cdef Window window = fractional_window(state, &x, &y.size[0], [1, poolSizeH, poolSizeW], "THW")
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices)
