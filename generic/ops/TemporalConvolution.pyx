"""TemporalConvolution and TemporalRowConvolution."""

from .common cimport (
    CONVOLUTION, THNN_VALUE_ERROR, Axis, Planes, State, Tensor, accreal, dims, expect_shape, fail,
    idx, planes_of, real, refuse_shape, round_up, scratch, shape_like, shape_output,
    shape_output_as, sliding, told, window_over,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, Arrays, Convolution, Direction, convolve, plan_convolution,
    run_convolution,
)
from .reorder cimport Transposition, transpose_axes, transpose_back, transposed_copy
from .summation cimport LONGEST_CHAIN, carry, settle

include "convolution_layer.pxi"
include "row_convolution.pxi"


cdef Layer check_sequence(
    State* state, const Tensor* input, bint features_first, Axis w, idx groups, idx planes
) noexcept nogil:
    """`groups` and the output's `planes` are known to suit the input."""
    cdef Planes x = planes_of(state, input, 1)
    cdef Layer layer
    if not features_first:
        x.planes, x.size[2] = x.size[2], x.planes
    layer.convolution = Convolution(
        window=window_over(state, &x, sliding(1), sliding(1), w, CONVOLUTION), batch=x.batch,
        groups=groups, inputs=x.planes // groups, outputs=planes // groups,
    )
    layer.planes, layer.output = planes, shape_like(&x, planes, layer.convolution.window.out)
    if not features_first:
        layer.output.size[x.batched] = layer.convolution.window.out[2]
        layer.output.size[x.batched + 1] = planes
    return layer


cdef idx count_features(State* state, const Tensor* input, bint features_first) noexcept nogil:
    if not 2 <= input.ndim <= 3 or not input.size[input.ndim - 1] or not input.size[input.ndim - 2]:
        refuse_shape(state, input, b"([N,] F, L), empty only in N" if features_first else
                     b"([N,] L, F), empty only in N")
        return 1
    return input.size[input.ndim - 1 - features_first]


cdef enum:
    CHUNK = 1 << 19  # about this many elements are transposed at a time, or else STACK samples
    STACK = 24  # a whole number of Winograd's tiles in both dtypes
    LARGEST_CHUNK = 1 << 22


cdef void* plan_stack(
    State* state, Convolution convolution, idx samples, Direction direction
) noexcept nogil:
    convolution.batch = samples > 0
    convolution.window.axis[1].size = convolution.window.axis[1].out = max(samples, 1)
    return plan_convolution(state, &convolution, direction)


cdef void convolve_frames(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil:
    """Convolves (N, L, F) arrays through transposed copies, with samples as an image's rows."""
    if state.status or not convolution.batch:
        return
    cdef const Axis* axis = &convolution.window.axis[2]
    cdef Transposition x = Transposition(outer=1, first=0, second=convolution.groups * convolution.inputs, inner=1)
    cdef Transposition y = Transposition(outer=1, first=0, second=convolution.groups * convolution.outputs, inner=1)
    cdef idx x_size = axis.size * x.second, y_size = axis.out * y.second
    cdef idx count, left = convolution.batch
    cdef idx samples = min(left, round_up(max(CHUNK // (x_size + y_size), 1), STACK),
                           max(LARGEST_CHUNK // (x_size + y_size), 1))
    cdef void* plan = plan_stack(state, convolution[0], samples, direction)
    cdef void* last_plan = plan_stack(state, convolution[0], left % samples, direction)
    cdef Arrays planar = arrays
    planar.input = <real*>scratch(state, samples * x_size, sizeof(real))
    planar.output = <real*>scratch(state, samples * y_size, sizeof(real))
    cdef idx chunks = 0, biases = y.second if arrays.bias else 0
    cdef idx weights = y.second * convolution.inputs * convolution.window.taps
    cdef double* totals = NULL
    if direction == PARAMETERS and left // samples >= LONGEST_CHAIN:
        totals = <double*>scratch(state, weights + biases, sizeof(double))
    while left and not state.status:
        count = min(left, samples)
        x.first, y.first = count * axis.size, count * axis.out
        if direction != BACKWARD:
            transpose_axes(state, planar.input, arrays.input, x)
        if direction != FORWARD:
            transpose_axes(state, planar.output, arrays.output, y)
        run_convolution(plan if left >= samples else last_plan, planar)
        if direction == BACKWARD:
            transpose_back(state, arrays.input, planar.input, x)
        if direction == FORWARD:
            transpose_back(state, arrays.output, planar.output, y)
        arrays.input += count * x_size
        arrays.output += count * y_size
        left -= count
        chunks += 1
        if totals and chunks % LONGEST_CHAIN == 0:
            carry(totals, arrays.weight, weights, chunks == LONGEST_CHAIN)
            carry(totals + weights, arrays.bias, biases, chunks == LONGEST_CHAIN)
    if totals:
        settle(arrays.weight, totals, weights)
        settle(arrays.bias, totals + weights, biases)


cdef Layer check_temporal(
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
    State* state, const Layer* layer, Direction direction, Arrays arrays
) noexcept nogil:
    cdef Transposition weight = Transposition(outer=layer.planes, first=layer.convolution.window.taps,
                            second=layer.convolution.inputs, inner=1)
    cdef Arrays by_plane = arrays
    by_plane.weight = transposed_copy(state, arrays.weight, weight)
    convolve_frames(state, &layer.convolution, direction, by_plane)
    if direction == PARAMETERS:
        transpose_back(state, arrays.weight, by_plane.weight, weight)


cdef void TemporalConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx dW, idx inputFrameSize, idx outputFrameSize, idx groups,
) noexcept nogil:
    cdef Layer layer = check_temporal(state, input, weight, kW, dW, groups)
    told(state, "inputFrameSize", inputFrameSize, count_features(state, input, False))
    told(state, "outputFrameSize", outputFrameSize, layer.planes)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    convolve_temporal(state, &layer, FORWARD, arrays_of(input, output, weight, bias))


cdef void TemporalConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx dW, idx groups,
) noexcept nogil:
    cdef Layer layer = check_temporal(state, input, weight, kW, dW, groups)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    convolve_temporal(state, &layer, BACKWARD, arrays_of(gradInput, gradOutput, weight, NULL))


cdef void TemporalConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx dW, accreal scale, idx groups,
) noexcept nogil:
    cdef Layer layer = check_temporal(state, input, gradWeight, kW, dW, groups)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    convolve_temporal(state, &layer, PARAMETERS,
                      arrays_of(input, gradOutput, gradWeight, gradBias, scale))


cdef Layer check_rows(
    State* state, const Tensor* input, const Tensor* weight, Axis w, bint featFirst
) noexcept nogil:
    cdef idx features = count_features(state, input, featFirst)
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(F, 1, kW)")
    else:
        w.kernel = told(state, "kW", w.kernel, weight.size[2])
        expect_shape(state, weight, dims(features, 1, w.kernel))
    return check_sequence(state, input, featFirst, w, features, features)


cdef void convolve_rows(
    State* state, const Layer* layer, bint featFirst, Direction direction, Arrays arrays
) noexcept nogil:
    if featFirst:
        convolve(state, &layer.convolution, direction, arrays)
    elif suits_rows(&layer.convolution):
        convolve_rows_in_place(state, &layer.convolution, direction, arrays)
    else:
        convolve_frames(state, &layer.convolution, direction, arrays)


cdef void TemporalRowConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW, bint featFirst,
) noexcept nogil:
    cdef Layer layer = check_rows(state, input, weight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, bias, dims(layer.planes))
    shape_output(state, output, layer.output)
    convolve_rows(state, &layer, featFirst, FORWARD, arrays_of(input, output, weight, bias))


cdef void TemporalRowConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW,
    bint featFirst,
) noexcept nogil:
    cdef Layer layer = check_rows(state, input, weight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, gradOutput, layer.output)
    shape_output_as(state, gradInput, input)
    convolve_rows(state, &layer, featFirst, BACKWARD,
                  arrays_of(gradInput, gradOutput, weight, NULL))


cdef void TemporalRowConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx dW, idx padW,
    bint featFirst, accreal scale,
) noexcept nogil:
    cdef Layer layer = check_rows(state, input, gradWeight, sliding(kW, dW, padW), featFirst)
    expect_shape(state, gradBias, dims(layer.planes))
    expect_shape(state, gradOutput, layer.output)
    convolve_rows(state, &layer, featFirst, PARAMETERS,
                  arrays_of(input, gradOutput, gradWeight, gradBias, scale))
