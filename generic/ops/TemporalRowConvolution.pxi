"""A depthwise 1-D convolution of planar or channels-last sequences.

Its arguments are under [TemporalRowConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport Planes, State, Tensor, dims, expect_shape, idx, refuse_shape, told
from .convolution cimport ConvolutionShape, convolve

include "convolution_layer.pxi"
include "convolution_sequence.pxi"
include "frames.pxi"


cdef void TemporalRowConvolution(State* state, const ConvCall* call) noexcept nogil:
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef Planes x = frames_of(state, call.input, call.featFirst)
    if weight.ndim != 3 or not weight.count:
        refuse_shape(state, weight, "(F, 1, kW)")
        return
    cdef idx kernel = told(state, "kW", call.kW, weight.size[2])
    expect_shape(state, weight, dims(x.planes, 1, kernel))
    cdef ConvolutionShape shape = check_sequence(state, call, &x, kernel, x.planes, x.planes)
    convolve(state, &shape, direction_of(call), arrays_of(call))
