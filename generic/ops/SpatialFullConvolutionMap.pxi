"""A transposed 2-D convolution between the planes that a table connects."""

from .common cimport State, Tensor, accreal, idx

include "convolution_map.pxi"


cdef void SpatialFullConvolutionMap_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    map_forward(state, True, input, output, weight, bias, connTable,
                nInputPlane, nOutputPlane, dW, dH)


cdef void SpatialFullConvolutionMap_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* bias, const Tensor* connTable, idx nInputPlane,
    idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    map_backward(state, True, input, gradOutput, gradInput, weight, connTable,
                 nInputPlane, nOutputPlane, dW, dH)


cdef void SpatialFullConvolutionMap_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
    accreal scale,
) noexcept nogil:
    map_accumulate(state, True, input, gradOutput, gradWeight, gradBias, connTable,
                   nInputPlane, nOutputPlane, dW, dH, scale)
