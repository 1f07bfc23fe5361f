"""A 1-D convolution of channels-last sequences, whose weight is channels-last too."""

from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, accreal, dims, expect_shape, fail, idx, refuse_shape,
    shape_output, shape_output_as, sliding, told,
)
from .convolution cimport BACKWARD, FORWARD, PARAMETERS, ConvArrays, Direction
from .reorder cimport Transposition

include "convolution_layer.pxi"
include "convolution_sequence.pxi"


cdef ConvLayer check_temporal(
    State* state, const Tensor* input, const Tensor* weight, idx kW, idx dW, idx groups
) noexcept nogil:
    cdef idx features = count_features(state, input, False)
    if weight.ndim != 2 or not weight.count:
        refuse_shape(state, weight, "(O, kW*F)")
    else:
        expect_groups(state, groups, features, weight)
    if state.status:
        return check_sequence(state, input, False, sliding(1), 1, 1)
    if weight.size[1] % (features // groups):
        fail(state, THNN_VALUE_ERROR, "%s has rows of %lld, expected a multiple of a group's %lld "
             "features", weight.name, weight.size[1], features // groups)
    kW = told(state, "kW", kW, weight.size[1] // (features // groups))
    return check_sequence(state, input, False, sliding(kW, dW), groups, weight.size[0])


cdef void convolve_temporal(
    State* state, const ConvLayer* layer, Direction direction, ConvArrays arrays
) noexcept nogil:
    cdef Transposition weight = Transposition(outer=layer.planes,
                                              first=layer.convolution.window.taps,
                                              second=layer.convolution.inputs, inner=1)
    convolve_transposing(state, layer, direction, arrays, weight, Transposition(1, 1, 1, 1))


cdef void TemporalConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx dW, idx inputFrameSize, idx outputFrameSize, idx groups,
) noexcept nogil:
    cdef ConvLayer layer = check_temporal(state, input, weight, kW, dW, groups)
    told(state, "inputFrameSize", inputFrameSize, count_features(state, input, False))
    told(state, "outputFrameSize", outputFrameSize, layer.planes)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    convolve_temporal(state, &layer, FORWARD, arrays_of(input, output, weight, bias))


cdef void TemporalConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx dW, idx groups,
) noexcept nogil:
    cdef ConvLayer layer = check_temporal(state, input, weight, kW, dW, groups)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    convolve_temporal(state, &layer, BACKWARD, arrays_of(gradOutput, gradInput, weight, NULL))


cdef void TemporalConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx dW, accreal scale, idx groups,
) noexcept nogil:
    cdef ConvLayer layer = check_temporal(state, input, gradWeight, kW, dW, groups)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    convolve_temporal(state, &layer, PARAMETERS,
                      arrays_of(input, gradOutput, gradWeight, gradBias, scale))
