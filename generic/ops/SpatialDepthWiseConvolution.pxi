"""A 2-D convolution with a group for each input plane, and parameters in another order."""

from .common cimport (
    Axis, Shape, State, Tensor, accreal, dims, expect_shape, idx, refuse_shape, shape_output,
    shape_output_as, sliding,
)
from .convolution cimport BACKWARD, FORWARD, PARAMETERS, ConvArrays, ConvolutionShape, Direction
from .reorder cimport Transposition

include "convolution_layer.pxi"


cdef ConvLayer check_depthwise(
    State* state, const Tensor* input, const Tensor* weight, const Tensor* bias,
    const Tensor* gradOutput, Axis h, Axis w,
) noexcept nogil:
    if weight.ndim != 2 and weight.ndim != 4:
        refuse_shape(state, weight, "(M, I, kH, kW) or (M, I*kH*kW)")
    cdef ConvLayer layer = check_layer(state, input, weight, or_flat(plain(2, sliding(1), h, w, 1)))
    cdef ConvolutionShape* convolution = &layer.convolution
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
    State* state, const ConvLayer* layer, Direction direction, ConvArrays arrays
) noexcept nogil:
    if state.status:
        return
    cdef Transposition bias = Transposition(outer=1, first=layer.convolution.outputs,
                                            second=layer.convolution.groups, inner=1)
    cdef Transposition weight = bias
    weight.inner = layer.convolution.window.taps
    convolve_transposing(state, layer, direction, arrays, weight, bias)


cdef void SpatialDepthWiseConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH,
) noexcept nogil:
    cdef ConvLayer layer = check_depthwise(state, input, weight, bias, NULL, sliding(kH, dH, padH),
                                           sliding(kW, dW, padW))
    shape_output(state, output, layer.output)
    convolve_depthwise(state, &layer, FORWARD, arrays_of(input, output, weight, bias))


cdef void SpatialDepthWiseConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH,
) noexcept nogil:
    cdef ConvLayer layer = check_depthwise(state, input, weight, NULL, gradOutput,
                                           sliding(kH, dH, padH), sliding(kW, dW, padW))
    shape_output_as(state, gradInput, input)
    convolve_depthwise(state, &layer, BACKWARD, arrays_of(gradOutput, gradInput, weight, NULL))


cdef void SpatialDepthWiseConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, accreal scale,
) noexcept nogil:
    cdef ConvLayer layer = check_depthwise(state, input, gradWeight, gradBias, gradOutput,
                                           sliding(kH, dH, padH), sliding(kW, dW, padW))
    convolve_depthwise(state, &layer, PARAMETERS,
                       arrays_of(input, gradOutput, gradWeight, gradBias, scale))
