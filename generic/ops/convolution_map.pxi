"""The checks and the three verbs of the two convolutions with a connection table."""

from .calls cimport ConvCall
from .common cimport (
    THNN_INDEX_ERROR, Planes, Shape, State, Tensor, dims, expect_shape, fail, idx, planes_of, reals,
    refuse_shape, shape_like, told,
)
from .convolution cimport ConnectionTable, ConvArrays, convolve_connections

include "convolution_layer.pxi"
include "results.pxi"


cdef idx planes_in(State* state, const Tensor* tensor, int from_end) noexcept nogil:
    if tensor.ndim < from_end or tensor.size[tensor.ndim - from_end] < 1:
        refuse_shape(state, tensor, b"(O,), O above 0" if from_end == 1 else b"([N,] O, oH, oW)")
        return 1
    return tensor.size[tensor.ndim - from_end]


cdef void expect_planes(State* state, const ConnectionTable* table) noexcept nogil:
    cdef idx i
    cdef double plane
    for i in range(0 if state.status else 2 * table.connections):
        plane = table.pairs[i]
        if not 0 <= plane < table.planes[i % 2] or plane != <idx>plane:
            fail(state, THNN_INDEX_ERROR, "connTable[%lld, %lld] is %g, expected a plane from 0 to "
                 "%lld", i // 2, i % 2, plane, table.planes[i % 2] - 1)


cdef void convolution_map(State* state, const ConvCall* call, bint transposed) noexcept nogil:
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef idx outputs = planes_in(state, call.bias or call.gradOutput, 1 if call.bias else 3)
    cdef Planes x = planes_of(state, call.input, 2)
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(K, kH, kW)")
    if state.status:
        return
    told(state, "nInputPlane", call.nInputPlane, x.planes)
    told(state, "nOutputPlane", call.nOutputPlane, outputs)
    expect_shape(state, call.connTable, dims(weight.size[0], 2))
    cdef ConnectionTable table = ConnectionTable(
        pairs=reals(call.connTable), connections=weight.size[0], planes=[x.planes, outputs],
        source=transposed if call.gradWeight else call.gradInput != NULL)
    expect_planes(state, &table)

    # The layer is checked as one connection, and then given the whole output.
    cdef Shape image = dims(1, x.size[1], x.size[2])
    cdef Shape kernel = dims(1, 1, weight.size[1], weight.size[2])
    cdef Tensor one_plane = call.input[0], one_kernel = weight[0]
    one_plane.ndim, one_plane.size = 3, &image.size[0]
    one_kernel.ndim, one_kernel.size = 4, &kernel.size[0]
    cdef ConvLayer layer = check_layer(state, call, &one_plane, &one_kernel, 2,
                                       TRANSPOSED if transposed else PLAIN)
    if state.status:
        return
    layer.convolution.batch, layer.planes = x.batch, outputs
    expect_shape(state, call.bias, dims(outputs))
    shape_results(state, call, shape_like(&x, outputs, &layer.output.size[0]))
    expect_shape(state, call.gradBias, dims(outputs))
    cdef ConvArrays arrays = arrays_of(call, transposed)
    arrays.bias = reals(call.bias)
    convolve_connections(state, layer.convolution, &table, direction_of(call, transposed), arrays)
    add_to_grad_bias(state, call, &layer)
