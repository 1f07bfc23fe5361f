"""The checks that the convolutions share, plain and transposed, and their three verbs."""

from .common cimport (
    CONVOLUTION, THNN_AUTO, THNN_VALUE_ERROR, Axis, Planes, Shape, State, Tensor, accreal, dims,
    expect_shape, fail, idx, planes_of, read_kernel, reals, shape_like, shape_output,
    shape_output_as, sliding, times, window_over,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, ConvArrays, ConvolutionShape, Direction, add_bias_gradient,
    convolve, transposed_window,
)
from .reorder cimport Transposition, transpose_back, transposed_copy


# An operator's scalars. Axes are in (T, H, W) order.
cdef struct LayerForm:
    int axes
    Axis axis[3]
    idx groups
    bint may_be_flat  # whether the weight may be a matrix
    bint transposed
    idx adjustment[3]
    const char* pad_name
    const char* adjustment_name


cdef inline LayerForm plain(int axes, Axis t, Axis h, Axis w, idx groups) noexcept nogil:
    cdef LayerForm form
    form.axes, form.groups, form.may_be_flat, form.transposed = axes, groups, False, False
    form.axis = [t, h, w]
    form.adjustment = [0, 0, 0]
    form.pad_name, form.adjustment_name = "pad", "adj"
    return form


cdef inline LayerForm or_flat(LayerForm form) noexcept nogil:
    form.may_be_flat = True
    return form


cdef inline LayerForm transposed(LayerForm form, idx t, idx h, idx w) noexcept nogil:
    form.transposed = True
    form.adjustment = [t, h, w]
    return form


cdef inline LayerForm spatial(
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, idx groups, idx dilationW=1, idx dilationH=1
) noexcept nogil:
    return plain(2, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
                 groups)


cdef inline LayerForm volumetric(
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, idx groups, idx dilationT=1, idx dilationW=1,
    idx dilationH=1,
) noexcept nogil:
    cdef LayerForm form = plain(
        3, sliding(THNN_AUTO, dT, pT, dilationT), sliding(THNN_AUTO, dH, pH, dilationH),
        sliding(THNN_AUTO, dW, pW, dilationW), groups,
    )
    form.pad_name, form.adjustment_name = "p", "a"
    return form


cdef inline LayerForm sized(
    LayerForm form, idx kT, idx kW, idx kH, const char* pad_name="p"
) noexcept nogil:
    form.axis[0].kernel, form.axis[1].kernel, form.axis[2].kernel = kT, kH, kW
    form.pad_name = pad_name
    return form


# A checked layer. A transposed one's input is its convolution's output.
cdef struct ConvLayer:
    ConvolutionShape convolution
    Shape output
    idx planes  # of the output


cdef const char** WEIGHT_SHAPES = [
    "(O, I, kH, kW)", "(O, I, kH, kW) or (O, I*kH*kW)", "(I, O, kH, kW)",
    "(O, I, kT, kH, kW)", "(O, I, kT, kH, kW) or (O, I*kT*kH*kW)", "(I, O, kT, kH, kW)",
]


cdef void expect_groups(State* state, idx groups, idx planes, const Tensor* weight) noexcept nogil:
    if groups < 1 or planes % groups or weight.size[0] % groups:
        fail(state, THNN_VALUE_ERROR, "groups is %lld, expected a divisor of input's %lld planes "
             "and of %s's %lld filters", groups, planes, weight.name, weight.size[0])


cdef ConvLayer check_layer(
    State* state, const Tensor* input, const Tensor* weight, LayerForm form
) noexcept nogil:
    cdef Planes x = planes_of(state, input, form.axes)
    cdef ConvLayer layer
    cdef ConvolutionShape* convolution = &layer.convolution
    layer.planes, layer.output = 1, dims(1)
    read_kernel(state, weight, 2 if form.may_be_flat else form.axes + 2, form.axes + 2,
                WEIGHT_SHAPES[3 * (form.axes - 2) + form.may_be_flat + 2 * form.transposed],
                form.axis, form.axes)
    if not state.status and form.groups != 1:
        expect_groups(state, form.groups, x.planes, weight)
    if form.transposed:
        convolution.window = transposed_window(state, &x, form.axis, form.adjustment, form.pad_name,
                                               form.adjustment_name)
    else:
        convolution.window = window_over(state, &x, form.axis[0], form.axis[1], form.axis[2],
                                         CONVOLUTION, form.pad_name)
    if state.status:
        return layer

    cdef const Axis* axis = &convolution.window.axis[0]
    cdef idx expected = weight.size[0] if form.transposed else weight.size[1] * form.groups
    cdef idx size[3]
    if weight.ndim == 2:
        expect_shape(state, weight, dims(
            weight.size[0], times(x.planes // form.groups, convolution.window.taps)
        ))
    elif expected != x.planes:
        fail(state, THNN_VALUE_ERROR, "input has %lld planes, but %s expects %lld",
             x.planes, weight.name, expected)
    convolution.batch, convolution.groups, convolution.channels_last = x.batch, form.groups, False
    convolution.outputs = weight.size[0] // form.groups
    if form.transposed:
        convolution.inputs, layer.planes = weight.size[1], weight.size[1] * form.groups
        size = [axis[0].size, axis[1].size, axis[2].size]
    else:
        convolution.inputs, layer.planes = x.planes // form.groups, weight.size[0]
        size = convolution.window.out
    layer.output = shape_like(&x, layer.planes, size)
    return layer


cdef inline ConvArrays arrays_of(
    const Tensor* source, const Tensor* target, const Tensor* weight, const Tensor* bias,
    accreal scale=1,
) noexcept nogil:
    return ConvArrays(source=reals(source), target=reals(target), weight=reals(weight),
                      bias=reals(bias), residual=NULL, scale=scale)


cdef void convolve_transposing(
    State* state, const ConvLayer* layer, Direction direction, ConvArrays arrays,
    Transposition weight, Transposition bias,
) noexcept nogil:
    """For a layer whose parameters have two axes in the opposite order to the engine's."""
    cdef ConvArrays copies = arrays
    copies.weight = transposed_copy(state, arrays.weight, weight)
    copies.bias = transposed_copy(state, arrays.bias, bias)
    convolve(state, &layer.convolution, direction, copies)
    if direction == PARAMETERS:
        transpose_back(state, arrays.weight, copies.weight, weight)
        transpose_back(state, arrays.bias, copies.bias, bias)


cdef void forward(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    LayerForm form,
) noexcept nogil:
    cdef ConvLayer layer = check_layer(state, input, weight, form)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    convolve(state, &layer.convolution, BACKWARD if form.transposed else FORWARD,
             arrays_of(input, output, weight, bias))


cdef void backward(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, LayerForm form,
) noexcept nogil:
    cdef ConvLayer layer = check_layer(state, input, weight, form)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    convolve(state, &layer.convolution, FORWARD if form.transposed else BACKWARD,
             arrays_of(gradOutput, gradInput, weight, NULL))


cdef void accumulate(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, accreal scale, LayerForm form,
) noexcept nogil:
    cdef ConvLayer layer = check_layer(state, input, gradWeight, form)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    if form.transposed:
        convolve(state, &layer.convolution, PARAMETERS,
                 arrays_of(gradOutput, input, gradWeight, NULL, scale))
        add_bias_gradient(state, reals(gradBias), reals(gradOutput), layer.convolution.batch,
                          layer.planes, gradOutput.count, scale)
    else:
        convolve(state, &layer.convolution, PARAMETERS,
                 arrays_of(input, gradOutput, gradWeight, gradBias, scale))
