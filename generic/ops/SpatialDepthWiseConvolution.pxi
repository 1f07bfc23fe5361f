"""A 2-D convolution with a group for each input plane, and parameters in another order.

Its arguments are under [SpatialDepthWiseConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport Shape, State, Tensor, Window, dims, expect_shape, idx, refuse_shape
from .reorder cimport Transposition

include "convolution_layer.pxi"
include "results.pxi"


cdef void SpatialDepthWiseConvolution(State* state, const ConvCall* call) noexcept nogil:
    cdef const Tensor* weight = call.weight or call.gradWeight
    if weight.ndim != 2 and weight.ndim != 4:
        refuse_shape(state, weight, "(M, I, kH, kW) or (M, I*kH*kW)")
    cdef ConvLayer layer = check_layer(state, call, call.input, weight, 2, PLAIN_OR_FLAT)
    if state.status:
        return
    cdef idx planes = layer.convolution.inputs, multiplier = layer.planes
    layer.convolution.groups, layer.convolution.inputs = planes, 1
    expect_shape(state, call.bias or call.gradBias, dims(multiplier, planes))

    cdef const Window* window = &layer.convolution.window
    cdef Shape shape = layer.output
    cdef int axis = shape.ndim - 3
    if call.gradOutput and call.gradOutput.ndim > shape.ndim:  # Its planes are split into (I, M).
        shape.ndim += 1
        shape.size[axis], shape.size[axis + 1] = planes, multiplier
        shape.size[axis + 2], shape.size[axis + 3] = window.out[1], window.out[2]
    else:
        shape.size[axis] *= planes
    shape_results(state, call, shape)
    if not state.status:
        convolve_transposing(state, call, &layer.convolution,
                             weight=Transposition(1, multiplier, planes, window.taps),
                             bias=Transposition(1, multiplier, planes, 1))
