"""The checks and the three verbs of the two convolutions with a connection table."""

from .common cimport (
    THNN_AUTO, THNN_INDEX_ERROR, Planes, Shape, State, Tensor, accreal, dims, expect_shape, fail,
    idx, planes_of, reals, refuse_shape, shape_like, shape_output, shape_output_as, sliding, told,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, ConnectionTable, ConvArrays, add_bias_gradient,
    convolve_connections,
)

include "convolution_layer.pxi"


cdef struct MapLayer:
    ConvLayer layer  # of one connection, but with the whole output
    ConnectionTable table


cdef MapLayer check_map(
    State* state, bint full, const Tensor* input, const Tensor* weight, const Tensor* connTable,
    idx nInputPlane, idx nOutputPlane, idx outputs, idx dW, idx dH,
) noexcept nogil:
    """`outputs` is the number of output planes that the arrays tell."""
    cdef Planes x = planes_of(state, input, 2)
    cdef MapLayer map
    cdef ConnectionTable* table = &map.table
    map.layer.output, table.planes[1] = dims(1), 1
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(K, kH, kW)")
    if state.status:
        return map
    table.connections, table.pairs, table.source = weight.size[0], reals(connTable), 0
    table.planes[0] = told(state, "nInputPlane", nInputPlane, x.planes)
    table.planes[1] = told(state, "nOutputPlane", nOutputPlane, outputs)
    expect_shape(state, connTable, dims(table.connections, 2))
    cdef idx i
    cdef double plane
    for i in range(0 if state.status else connTable.count):
        plane = table.pairs[i]
        if not 0 <= plane < table.planes[i % 2] or plane != <idx>plane:
            fail(state, THNN_INDEX_ERROR, "connTable[%lld, %lld] is %g, expected a plane from 0 to "
                 "%lld", i // 2, i % 2, plane, table.planes[i % 2] - 1)

    cdef LayerForm form = plain(2, sliding(1), sliding(THNN_AUTO, dH), sliding(THNN_AUTO, dW), 1)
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


cdef void map_forward(
    State* state, bint full, const Tensor* input, Tensor* output, const Tensor* weight,
    const Tensor* bias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
) noexcept nogil:
    cdef MapLayer map = check_map(state, full, input, weight, connTable, nInputPlane, nOutputPlane,
                                  planes_in(state, bias, 1), dW, dH)
    expect_shape(state, bias, dims(map.table.planes[1]))
    shape_output(state, output, map.layer.output)
    convolve_connections(state, map.layer.convolution, &map.table, BACKWARD if full else FORWARD,
                         arrays_of(input, output, weight, bias))


cdef void map_backward(
    State* state, bint full, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW,
    idx dH,
) noexcept nogil:
    cdef MapLayer map = check_map(state, full, input, weight, connTable, nInputPlane, nOutputPlane,
                                  planes_in(state, gradOutput, 3), dW, dH)
    expect_shape(state, gradOutput, map.layer.output)
    shape_output_as(state, gradInput, input)
    map.table.source = 1
    convolve_connections(state, map.layer.convolution, &map.table, FORWARD if full else BACKWARD,
                         arrays_of(gradOutput, gradInput, weight, NULL))


cdef void map_accumulate(
    State* state, bint full, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* connTable, idx nInputPlane, idx nOutputPlane, idx dW, idx dH,
    accreal scale,
) noexcept nogil:
    cdef MapLayer map = check_map(state, full, input, gradWeight, connTable, nInputPlane,
                                  nOutputPlane, planes_in(state, gradOutput, 3), dW, dH)
    expect_shape(state, gradOutput, map.layer.output)
    expect_shape(state, gradBias, dims(map.table.planes[1]))
    map.table.source = full
    cdef ConvArrays arrays = arrays_of(gradOutput if full else input, input if full else gradOutput,
                                       gradWeight, NULL, scale)
    convolve_connections(state, map.layer.convolution, &map.table, PARAMETERS, arrays)
    add_bias_gradient(state, reals(gradBias), reals(gradOutput), map.layer.convolution.batch,
                      map.table.planes[1], gradOutput.count, scale)
