"""SpatialDepthWiseConvolution: a group for each input plane, and parameters in another order."""

from .common cimport (
    Axis, Shape, State, Tensor, accreal, dims, expect_shape, idx, refuse_shape, shape_output,
    shape_output_as, sliding,
)
from .convolution cimport BACKWARD, FORWARD, PARAMETERS, Arrays, Convolution, Direction, convolve
from .reorder cimport Transposition, transpose_back, transposed_copy

include "convolution_layer.pxi"


cdef Layer check_depthwise(
    State* state, const Tensor* input, const Tensor* weight, const Tensor* bias,
    const Tensor* gradOutput, Axis h, Axis w,
) noexcept nogil:
    if weight.ndim != 2 and weight.ndim != 4:
        refuse_shape(state, weight, "(M, I, kH, kW) or (M, I*kH*kW)")
    cdef Layer layer = check_layer(state, input, weight, or_flat(plain(2, sliding(1), h, w, 1)))
    cdef Convolution* convolution = &layer.convolution
    if state.status:
        return layer
    convolution.groups, convolution.inputs = convolution.inputs, 1
    expect_shape(state, bias, dims(convolution.outputs, convolution.groups))

    cdef int ndim = layer.output.ndim
    cdef Shape split = layer.output
    split.ndim += 1
    split.size[ndim - 3], split.size[ndim - 2] = convolution.groups, convolution.outputs
    split.size[ndim - 1], split.size[ndim] = convolution.window.out[1], convolution.window.out[2]
    layer.output.size[ndim - 3] *= convolution.groups
    expect_shape(state, gradOutput,
                 split if gradOutput and gradOutput.ndim > ndim else layer.output)
    return layer


cdef void convolve_depthwise(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil:
    if state.status:
        return
    cdef Transposition weight = Transposition(outer=1, first=convolution.outputs, second=convolution.groups,
                            inner=convolution.window.taps)
    cdef Transposition bias = weight
    bias.inner = 1
    cdef Arrays grouped = arrays
    grouped.weight = transposed_copy(state, arrays.weight, weight)
    grouped.bias = transposed_copy(state, arrays.bias, bias)
    convolve(state, convolution, direction, grouped)
    if direction == PARAMETERS:
        transpose_back(state, arrays.weight, grouped.weight, weight)
        transpose_back(state, arrays.bias, grouped.bias, bias)


cdef void SpatialDepthWiseConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH,
) noexcept nogil:
    cdef Layer layer = check_depthwise(state, input, weight, bias, NULL,
                                       sliding(kH, dH, padH), sliding(kW, dW, padW))
    shape_output(state, output, layer.output)
    convolve_depthwise(state, &layer.convolution, FORWARD, arrays_of(input, output, weight, bias))


cdef void SpatialDepthWiseConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH,
) noexcept nogil:
    cdef Layer layer = check_depthwise(state, input, weight, NULL, gradOutput,
                                       sliding(kH, dH, padH), sliding(kW, dW, padW))
    shape_output_as(state, gradInput, input)
    convolve_depthwise(state, &layer.convolution, BACKWARD,
                       arrays_of(gradInput, gradOutput, weight, NULL))


cdef void SpatialDepthWiseConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, accreal scale,
) noexcept nogil:
    cdef Layer layer = check_depthwise(state, input, gradWeight, gradBias, gradOutput,
                                       sliding(kH, dH, padH), sliding(kW, dW, padW))
    convolve_depthwise(state, &layer.convolution, PARAMETERS,
                       arrays_of(input, gradOutput, gradWeight, gradBias, scale))
