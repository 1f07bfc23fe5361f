"""The shape rules of the convolutions, plain and transposed, and their three verbs."""

from .common cimport (
    CONVOLUTION, IDX_MAX, THNN_VALUE_ERROR, Axis, Planes, Shape, State, Tensor, Window, accreal,
    dims, expect_shape, fail, for_each, idx, planes_of, read_kernel, real, reals, shape_like,
    shape_output, shape_output_as, threads_for, times, window_over, within,
)
from .convolution cimport BACKWARD, FORWARD, PARAMETERS, Arrays, Convolution, convolve
from .summation cimport SumKernels, sum_kernels


# An operator's scalars. Axes are in (T, H, W) order.
cdef struct Form:
    int axes
    Axis axis[3]
    idx groups
    bint may_be_flat  # the weight
    bint transposed
    idx adjustment[3]
    const char* pad_name
    const char* adjustment_name


cdef inline Form plain(int axes, Axis t, Axis h, Axis w, idx groups) noexcept nogil:
    cdef Form form
    form.axes, form.groups, form.may_be_flat, form.transposed = axes, groups, False, False
    form.axis = [t, h, w]
    form.adjustment = [0, 0, 0]
    form.pad_name, form.adjustment_name = "pad", "adj"
    return form


cdef inline Form or_flat(Form form) noexcept nogil:
    form.may_be_flat = True
    return form


cdef inline Form transposed(Form form, idx t, idx h, idx w) noexcept nogil:
    form.transposed = True
    form.adjustment = [t, h, w]
    return form


# A transposed layer's input is its convolution's output.
cdef struct Layer:
    Convolution convolution
    Shape output
    idx planes  # of the output


cdef const char** WEIGHT_SHAPES = [
    "(O, I, kH, kW)", "(O, I, kH, kW) or (O, I*kH*kW)", "(I, O, kH, kW)",
    "(O, I, kT, kH, kW)", "(O, I, kT, kH, kW) or (O, I*kT*kH*kW)", "(I, O, kT, kH, kW)",
]


cdef Window transposed_window(State* state, const Planes* x, const Form* form) noexcept nogil:
    """The window whose output is x."""
    cdef const char* letters = "THW"
    cdef Planes endless = x[0]
    cdef Axis* axis
    cdef idx span, reached
    cdef int i
    endless.size = [IDX_MAX // 2, IDX_MAX // 2, IDX_MAX // 2]
    cdef Window window = window_over(state, &endless, form.axis[0], form.axis[1], form.axis[2],
                                     CONVOLUTION, form.pad_name)
    for i in range(3):
        axis = &window.axis[i]
        within(state, form.adjustment_name, form.adjustment[i], 0,
               max(axis.stride, axis.dilation) - 1, letters[i])
        span = (axis.kernel - 1) * axis.dilation + 1
        reached = min(times(x.size[i] - 1, axis.stride), IDX_MAX // 4) + span
        axis.out = window.out[i] = x.size[i]
        axis.size = 1 if state.status else reached - 2 * axis.pad + form.adjustment[i]
        if axis.size < 1:
            fail(state, THNN_VALUE_ERROR, "%s%c is %lld, which leaves nothing of an output of "
                 "length %lld", form.pad_name, letters[i], axis.pad,
                 reached + form.adjustment[i])
            axis.size = 1
    window.out_volume = x.volume
    return window


cdef void expect_groups(State* state, idx groups, idx planes, const Tensor* weight) noexcept nogil:
    if groups < 1 or planes % groups or weight.size[0] % groups:
        fail(state, THNN_VALUE_ERROR, "groups is %lld, expected a divisor of input's %lld planes "
             "and of %s's %lld filters", groups, planes, weight.name, weight.size[0])


cdef Layer check_layer(
    State* state, const Tensor* input, const Tensor* weight, Form form
) noexcept nogil:
    cdef Planes x = planes_of(state, input, form.axes)
    cdef Layer layer
    cdef Convolution* convolution = &layer.convolution
    layer.planes, layer.output = 1, dims(1)
    read_kernel(state, weight, 2 if form.may_be_flat else form.axes + 2, form.axes + 2,
                WEIGHT_SHAPES[3 * (form.axes - 2) + form.may_be_flat + 2 * form.transposed],
                form.axis, form.axes)
    if not state.status and form.groups != 1:
        expect_groups(state, form.groups, x.planes, weight)
    if form.transposed:
        convolution.window = transposed_window(state, &x, &form)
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
    convolution.batch, convolution.groups = x.batch, form.groups
    convolution.outputs = weight.size[0] // form.groups
    if form.transposed:
        convolution.inputs, layer.planes = weight.size[1], weight.size[1] * form.groups
        size = [axis[0].size, axis[1].size, axis[2].size]
    else:
        convolution.inputs, layer.planes = x.planes // form.groups, weight.size[0]
        size = convolution.window.out
    layer.output = shape_like(&x, layer.planes, size)
    return layer


cdef inline Arrays arrays_of(
    const Tensor* input, const Tensor* output, const Tensor* weight, const Tensor* bias,
    accreal scale=1,
) noexcept nogil:
    return Arrays(input=reals(input), output=reals(output), weight=reals(weight), bias=reals(bias),
                  scale=scale, finish=NULL)


cdef void forward(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    Form form,
) noexcept nogil:
    cdef Layer layer = check_layer(state, input, weight, form)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    if form.transposed:
        convolve(state, &layer.convolution, BACKWARD, arrays_of(output, input, weight, bias))
    else:
        convolve(state, &layer.convolution, FORWARD, arrays_of(input, output, weight, bias))


cdef void backward(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, Form form,
) noexcept nogil:
    cdef Layer layer = check_layer(state, input, weight, form)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    if form.transposed:
        convolve(state, &layer.convolution, FORWARD, arrays_of(gradOutput, gradInput, weight, NULL))
    else:
        convolve(state, &layer.convolution, BACKWARD,
                 arrays_of(gradInput, gradOutput, weight, NULL))


cdef struct PlaneSums:
    const SumKernels* summation
    real* totals
    const real* values
    idx batch, planes, volume
    accreal scale


cdef void sum_plane(const void* context, idx plane, int worker) noexcept nogil:
    cdef const PlaneSums* job = <const PlaneSums*>context
    cdef double total = 0
    cdef idx sample
    for sample in range(job.batch):
        job.summation.sum_rows(&total, job.values + (sample * job.planes + plane) * job.volume, 0, 1,
                          job.volume)
    job.totals[plane] += <real>(job.scale * total)


cdef void add_plane_sums(
    State* state, Tensor* gradBias, const Tensor* gradOutput, idx batch, accreal scale
) noexcept nogil:
    """For the layers whose gradOutput is not their convolution's output."""
    if state.status or not gradBias or not batch:
        return
    cdef PlaneSums job = PlaneSums(
        summation=sum_kernels(state.isa), totals=reals(gradBias), values=reals(gradOutput), batch=batch,
        planes=gradBias.count, volume=gradOutput.count // batch // gradBias.count, scale=scale,
    )
    for_each(sum_plane, &job, job.planes, threads_for(state, 0.3 * gradOutput.count))


cdef void accumulate(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, accreal scale, Form form,
) noexcept nogil:
    cdef Layer layer = check_layer(state, input, gradWeight, form)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    if form.transposed:
        convolve(state, &layer.convolution, PARAMETERS,
                 arrays_of(gradOutput, input, gradWeight, NULL, scale))
        add_plane_sums(state, gradBias, gradOutput, layer.convolution.batch, scale)
    else:
        convolve(state, &layer.convolution, PARAMETERS,
                 arrays_of(input, gradOutput, gradWeight, gradBias, scale))
