"""A depthwise 1-D convolution of planar or channels-last sequences."""

from .common cimport (
    Axis, State, Tensor, accreal, dims, expect_shape, idx, refuse_shape, shape_output,
    shape_output_as, sliding, told,
)
from .convolution cimport BACKWARD, FORWARD, PARAMETERS, convolve

include "convolution_layer.pxi"
include "convolution_sequence.pxi"


cdef ConvLayer check_rows(
    State* state, const Tensor* input, const Tensor* weight, Axis w, bint featFirst
) noexcept nogil:
    cdef idx features = count_features(state, input, featFirst)
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(F, 1, kW)")
    else:
        w.kernel = told(state, "kW", w.kernel, weight.size[2])
        expect_shape(state, weight, dims(features, 1, w.kernel))
    return check_sequence(state, input, featFirst, w, features, features)


cdef void TemporalRowConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW, bint featFirst,
) noexcept nogil:
    cdef ConvLayer layer = check_rows(state, input, weight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    convolve(state, &layer.convolution, FORWARD, arrays_of(input, output, weight, bias))


cdef void TemporalRowConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW,
    bint featFirst,
) noexcept nogil:
    cdef ConvLayer layer = check_rows(state, input, weight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    convolve(state, &layer.convolution, BACKWARD, arrays_of(gradOutput, gradInput, weight, NULL))


cdef void TemporalRowConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW,
    bint featFirst, accreal scale,
) noexcept nogil:
    cdef ConvLayer layer = check_rows(state, input, gradWeight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    convolve(state, &layer.convolution, PARAMETERS,
             arrays_of(input, gradOutput, gradWeight, gradBias, scale))
