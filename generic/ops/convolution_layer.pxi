"""The checks that the convolutions share, plain and transposed, and their three verbs."""

from .calls cimport ConvCall
from .common cimport (
    CONVOLUTION, THNN_VALUE_ERROR, Axis, Planes, Shape, State, Tensor, Window, dims, expect_shape,
    fail, idx, planes_of, read_kernel, reals, shape_like, sliding, times, window_over,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, ConvArrays, ConvolutionShape, Direction, add_bias_gradient,
    convolve, transposed_window,
)
from .reorder cimport Transposition, transpose_back, transposed_copy

include "results.pxi"


cdef enum LayerKind:
    PLAIN
    PLAIN_OR_FLAT  # The weight may be flattened to a matrix.
    TRANSPOSED


# By the number of axes, and then by kind.
cdef const char** WEIGHT_SHAPES = [
    "(O, I, kH, kW)", "(O, I, kH, kW) or (O, I*kH*kW)", "(I, O, kH, kW)",
    "(O, I, kT, kH, kW)", "(O, I, kT, kH, kW) or (O, I*kT*kH*kW)", "(I, O, kT, kH, kW)",
]


# A checked layer. A transposed one's input is its convolution's output.
cdef struct ConvLayer:
    ConvolutionShape convolution
    Shape output
    idx planes  # of the output


cdef void expect_groups(State* state, idx groups, idx planes, const Tensor* weight) noexcept nogil:
    if groups < 1 or planes % groups or weight.size[0] % groups:
        fail(state, THNN_VALUE_ERROR, "groups is %lld, expected a divisor of input's %lld planes "
             "and of %s's %lld filters", groups, planes, weight.name, weight.size[0])


cdef ConvLayer check_layer(
    State* state, const ConvCall* call, const Tensor* input, const Tensor* weight, int axes,
    LayerKind kind, const char* pad_name="pad",
) noexcept nogil:
    """Takes only the scalars from the call. `pad_name` is for error messages."""
    cdef Planes x = planes_of(state, input, axes)
    cdef idx groups = call.groups
    cdef ConvLayer layer
    cdef ConvolutionShape* convolution = &layer.convolution
    cdef Axis axis[3]
    axis = [sliding(call.kT if axes == 3 else 1, call.dT, call.padT, call.dilationT),
            sliding(call.kH, call.dH, call.padH, call.dilationH),
            sliding(call.kW, call.dW, call.padW, call.dilationW)]
    layer.planes, layer.output = 1, dims(1)
    read_kernel(state, weight, 2 if kind == PLAIN_OR_FLAT else axes + 2, axes + 2,
                WEIGHT_SHAPES[3 * (axes - 2) + kind], axis, axes)
    if not state.status and groups != 1:
        expect_groups(state, groups, x.planes, weight)
    if kind == TRANSPOSED:
        convolution.window = transposed_window(state, &x, axis, [call.adjT, call.adjH, call.adjW],
                                               pad_name, b"a" if axes == 3 else b"adj")
    else:
        convolution.window = window_over(state, &x, axis[0], axis[1], axis[2], CONVOLUTION,
                                         pad_name)
    if state.status:
        return layer

    cdef const Window* window = &convolution.window
    cdef idx expected = weight.size[0] if kind == TRANSPOSED else weight.size[1] * groups
    if weight.ndim == 2:
        expect_shape(state, weight, dims(weight.size[0], times(x.planes // groups, window.taps)))
    elif expected != x.planes:
        fail(state, THNN_VALUE_ERROR, "input has %lld planes, but %s expects %lld",
             x.planes, weight.name, expected)
    convolution.batch, convolution.groups, convolution.channels_last = x.batch, groups, False
    convolution.outputs = weight.size[0] // groups
    if kind == TRANSPOSED:
        convolution.inputs, layer.planes = weight.size[1], weight.size[1] * groups
        layer.output = shape_like(&x, layer.planes,
                                  [window.axis[0].size, window.axis[1].size, window.axis[2].size])
    else:
        convolution.inputs, layer.planes = x.planes // groups, weight.size[0]
        layer.output = shape_like(&x, layer.planes, &window.out[0])
    return layer


cdef inline Direction direction_of(const ConvCall* call, bint transposed=False) noexcept nogil:
    """The engine's pass for the call's verb. A transposed layer runs the convolution backward."""
    if call.gradWeight:
        return PARAMETERS
    return BACKWARD if (call.gradInput != NULL) != transposed else FORWARD


cdef ConvArrays arrays_of(const ConvCall* call, bint transposed=False) noexcept nogil:
    """The engine's arrays for the call's verb. It cannot add to a transposed layer's gradBias."""
    cdef ConvArrays arrays = ConvArrays(
        source=reals(call.input), target=reals(call.output or call.gradOutput),
        weight=reals(call.weight or call.gradWeight), bias=reals(call.bias or call.gradBias),
        residual=NULL, scale=call.scale)
    if call.gradInput or call.gradWeight and transposed:
        arrays.source, arrays.target = reals(call.gradOutput), reals(call.gradInput or call.input)
        arrays.bias = NULL
    return arrays


cdef void add_to_grad_bias(
    State* state, const ConvCall* call, const ConvLayer* layer
) noexcept nogil:
    if call.gradBias:
        add_bias_gradient(state, reals(call.gradBias), reals(call.gradOutput),
                          layer.convolution.batch, layer.planes, call.gradOutput.count, call.scale)


cdef void convolve_transposing(
    State* state, const ConvCall* call, const ConvolutionShape* shape, Transposition weight,
    Transposition bias,
) noexcept nogil:
    """For a layer whose parameters have two axes in the opposite order to the engine's."""
    cdef ConvArrays copies = arrays_of(call)
    copies.weight = transposed_copy(state, copies.weight, weight)
    copies.bias = transposed_copy(state, copies.bias, bias)
    convolve(state, shape, direction_of(call), copies)
    if call.gradWeight:
        transpose_back(state, reals(call.gradWeight), copies.weight, weight)
        transpose_back(state, reals(call.gradBias), copies.bias, bias)


cdef void convolution_layer(
    State* state, const ConvCall* call, int axes, LayerKind kind, const char* pad_name="pad"
) noexcept nogil:
    """Serves all three verbs."""
    cdef bint transposed = kind == TRANSPOSED
    cdef ConvLayer layer = check_layer(state, call, call.input, call.weight or call.gradWeight,
                                       axes, kind, pad_name)
    expect_shape(state, call.bias or call.gradBias, dims(layer.planes))
    shape_results(state, call, layer.output)
    convolve(state, &layer.convolution, direction_of(call, transposed), arrays_of(call, transposed))
    if transposed:
        add_to_grad_bias(state, call, &layer)
