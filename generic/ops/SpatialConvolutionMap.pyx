"""The connection-table convolutions. Each connection is one group of a depthwise convolution."""

from libc.string cimport memcpy, memset

from .common cimport (
    THNN_AUTO, THNN_INDEX_ERROR, Axis, Planes, Shape, State, Tensor, accreal, dims, expect_shape,
    fail, idx, planes_of, real, reals, refuse_shape, scratch, shape_like, shape_output,
    shape_output_as, sliding, told,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, Arrays, Convolution, Direction, plan_convolution,
    run_convolution,
)
from .summation cimport LONGEST_CHAIN, SumKernels, carry, settle, sum_kernels

include "convolution_layer.pxi"


cdef enum:
    CONNECTIONS = 64  # at a time


cdef struct Map:
    Layer layer  # of one connection
    bint transposed
    idx connections
    const real* table
    idx planes[2]  # of the input and the output


cdef Map check_map(
    State* state, bint full, const Tensor* input, const Tensor* weight, const Tensor* connTable,
    idx nInputPlane, idx nOutputPlane, idx outputs, idx dW, idx dH,
) noexcept nogil:
    """`outputs` is the number of output planes that the arrays tell."""
    cdef Planes x = planes_of(state, input, 2)
    cdef Map map
    map.layer.output, map.planes[1] = dims(1), 1
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(K, kH, kW)")
    if state.status:
        return map
    map.transposed, map.connections, map.table = full, weight.size[0], reals(connTable)
    map.planes[0] = told(state, "nInputPlane", nInputPlane, x.planes)
    map.planes[1] = told(state, "nOutputPlane", nOutputPlane, outputs)
    expect_shape(state, connTable, dims(map.connections, 2))
    cdef idx i
    for i in range(0 if state.status else connTable.count):
        if not 0 <= <double>map.table[i] < map.planes[i % 2] or map.table[i] != <idx>map.table[i]:
            fail(state, THNN_INDEX_ERROR, "connTable[%lld, %lld] is %g, expected a plane from 0 to "
                 "%lld", i // 2, i % 2, <double>map.table[i], map.planes[i % 2] - 1)

    cdef Form form = plain(2, sliding(1), sliding(THNN_AUTO, dH), sliding(THNN_AUTO, dW), 1)
    cdef Shape image = dims(1, x.size[1], x.size[2])
    cdef Shape kernel = dims(1, 1, weight.size[1], weight.size[2])
    cdef Tensor one_plane = input[0], one_kernel = weight[0]
    one_plane.ndim, one_plane.size = 3, &image.size[0]
    one_kernel.ndim, one_kernel.size = 4, &kernel.size[0]
    map.layer = check_layer(state, &one_plane, &one_kernel,
                            transposed(form, 0, 0, 0) if full else form)
    if not state.status:
        image = map.layer.output
        map.layer.output = shape_like(&x, outputs, &image.size[0])
        map.layer.convolution.batch = x.batch
    return map


cdef idx planes_in(State* state, const Tensor* tensor, int from_end) noexcept nogil:
    if tensor.ndim < from_end or tensor.size[tensor.ndim - from_end] < 1:
        refuse_shape(state, tensor, b"(O,), O above 0" if from_end == 1 else b"([N,] O, oH, oW)")
        return 1
    return tensor.size[tensor.ndim - from_end]


# The input or the output of a layer, and a copy of some connections' planes of one sample.
cdef struct End:
    real* array
    real* copy
    idx planes, area
    const real* table  # the plane of each connection, in every second element
    idx* terms  # if it is written: how many connections each plane has gained
    double* totals  # for the planes that gain many


cdef void copy_planes(const End* end, idx sample, idx first, idx count) noexcept nogil:
    cdef idx i, plane
    for i in range(count):
        plane = sample * end.planes + <idx>end.table[2 * (first + i)]
        memcpy(end.copy + i * end.area, end.array + plane * end.area, end.area * sizeof(real))


cdef void add_planes(
    const SumKernels* summation, const End* end, idx sample, idx first, idx count
) noexcept nogil:
    cdef idx i, plane
    cdef real* sums
    for i in range(count):
        plane = <idx>end.table[2 * (first + i)]
        sums = end.array + (sample * end.planes + plane) * end.area
        summation.combine(sums, 1, 1, end.copy + i * end.area, 0, 1, end.area)
        end.terms[plane] += 1
        if end.terms[plane] % LONGEST_CHAIN == 0:
            carry(end.totals + plane * end.area, sums, end.area, end.terms[plane] == LONGEST_CHAIN)


cdef void settle_planes(const End* end, idx sample) noexcept nogil:
    cdef idx plane
    for plane in range(end.planes):
        if end.terms[plane] >= LONGEST_CHAIN:
            settle(end.array + (sample * end.planes + plane) * end.area,
                   end.totals + plane * end.area, end.area)


cdef void fill_planes(const End* end, idx sample, const real* bias) noexcept nogil:
    cdef real* at = end.array + sample * end.planes * end.area
    cdef idx plane, i
    for plane in range(end.planes):
        end.terms[plane] = 0
        for i in range(end.area):
            at[plane * end.area + i] = bias[plane] if bias else 0


cdef void convolve_map(
    State* state, const Map* map, Direction direction, Arrays arrays
) noexcept nogil:
    """`direction` and `arrays` are the layer's. PARAMETERS leaves the bias alone."""
    if state.status or not map.layer.convolution.batch:
        return
    cdef Convolution convolution = map.layer.convolution
    cdef const Axis* axis = &convolution.window.axis[0]
    cdef idx i, sample, first, count, most = min(map.connections, <idx>CONNECTIONS)
    cdef End ends[2]
    for i in range(2):
        ends[i].array = arrays.output if i else arrays.input
        ends[i].planes, ends[i].table = map.planes[i], map.table + i
        ends[i].area = (axis[1].size * axis[2].size if i == map.transposed else
                        axis[1].out * axis[2].out)
        ends[i].copy = <real*>scratch(state, most * ends[i].area, sizeof(real))
    cdef Arrays copies = arrays_of(NULL, NULL, NULL, NULL)
    copies.input, copies.output = ends[map.transposed].copy, ends[1 - map.transposed].copy
    cdef idx taps = convolution.window.taps, weights = map.connections * taps
    cdef double* totals = <double*>scratch(state, weights, sizeof(double))
    cdef real* sums = <real*>scratch(state, weights, sizeof(real))
    cdef int written = 1 if direction == FORWARD else 0 if direction == BACKWARD else -1
    if written >= 0:
        direction = BACKWARD if written == map.transposed else FORWARD
        ends[written].terms = <idx*>scratch(state, map.planes[written], sizeof(idx))
        if map.connections >= LONGEST_CHAIN:
            ends[written].totals = <double*>scratch(
                state, map.planes[written] * ends[written].area, sizeof(double)
            )
    convolution.batch, convolution.groups = 1, most
    cdef void* plan = plan_convolution(state, &convolution, direction)
    convolution.groups = map.connections % most or most
    cdef void* last_plan = plan_convolution(state, &convolution, direction)
    if state.status:
        return

    for sample in range(map.layer.convolution.batch):
        if written >= 0:
            fill_planes(&ends[written], sample, arrays.bias)
        else:
            memset(sums, 0, weights * sizeof(real))
        first = 0
        while first < map.connections:
            count = min(most, map.connections - first)
            for i in range(2):
                if i != written:
                    copy_planes(&ends[i], sample, first, count)
            copies.weight = (arrays.weight if written >= 0 else sums) + first * taps
            run_convolution(plan if count == most else last_plan, copies)
            if written >= 0:
                add_planes(sum_kernels(state.isa), &ends[written], sample, first, count)
            first += count
        if written >= 0:
            settle_planes(&ends[written], sample)
        for i in range(weights if written < 0 else 0):
            totals[i] = sums[i] + (totals[i] if sample else 0)
    for i in range(weights if written < 0 else 0):
        arrays.weight[i] += <real>(arrays.scale * totals[i])


cdef void map_forward(
    State* state, bint full, const Tensor* input, Tensor* output, const Tensor* weight,
    const Tensor* bias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    cdef Map map = check_map(state, full, input, weight, connTable, nInputPlane, nOutputPlane,
                             planes_in(state, bias, 1), dW, dH)
    expect_shape(state, bias, dims(map.planes[1]))
    shape_output(state, output, map.layer.output)
    convolve_map(state, &map, FORWARD, arrays_of(input, output, weight, bias))


cdef void map_backward(
    State* state, bint full, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW,
    idx dH,
) noexcept nogil:
    cdef Map map = check_map(state, full, input, weight, connTable, nInputPlane, nOutputPlane,
                             planes_in(state, gradOutput, 3), dW, dH)
    expect_shape(state, gradOutput, map.layer.output)
    shape_output_as(state, gradInput, input)
    convolve_map(state, &map, BACKWARD, arrays_of(gradInput, gradOutput, weight, NULL))


cdef void map_accumulate(
    State* state, bint full, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
    accreal scale,
) noexcept nogil:
    cdef Map map = check_map(state, full, input, gradWeight, connTable, nInputPlane, nOutputPlane,
                             planes_in(state, gradOutput, 3), dW, dH)
    expect_shape(state, gradOutput, map.layer.output)
    expect_shape(state, gradBias, dims(map.planes[1]))
    convolve_map(state, &map, PARAMETERS, arrays_of(input, gradOutput, gradWeight, NULL, scale))
    add_plane_sums(state, gradBias, gradOutput, map.layer.convolution.batch, scale)


cdef void SpatialConvolutionMap_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    map_forward(state, False, input, output, weight, bias, connTable,
                nInputPlane, nOutputPlane, dW, dH)


cdef void SpatialConvolutionMap_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* bias, const Tensor* connTable, idx nInputPlane,
    idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    map_backward(state, False, input, gradOutput, gradInput, weight, connTable,
                 nInputPlane, nOutputPlane, dW, dH)


cdef void SpatialConvolutionMap_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
    accreal scale,
) noexcept nogil:
    map_accumulate(state, False, input, gradOutput, gradWeight, gradBias, connTable,
                   nInputPlane, nOutputPlane, dW, dH, scale)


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
