"""A 1-D convolution of channels-last sequences, whose weight is channels-last too.

Its arguments are under [TemporalConvolution] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport THNN_VALUE_ERROR, Planes, State, Tensor, expect_matrix, fail, idx, told
from .convolution cimport ConvolutionShape
from .reorder cimport Transposition

include "convolution_layer.pxi"
include "convolution_sequence.pxi"
include "frames.pxi"


cdef void TemporalConvolution(State* state, const ConvCall* call) noexcept nogil:
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef Planes x = frames_of(state, call.input)
    if expect_matrix(state, weight, "(O, kW*F)"):
        expect_groups(state, call.groups, x.planes, weight)
    if state.status:
        return
    cdef idx inputs = x.planes // call.groups, outputs = weight.size[0]
    if weight.size[1] % inputs:
        fail(state, THNN_VALUE_ERROR, "%s has rows of %lld, expected a multiple of a group's %lld "
             "features", weight.name, weight.size[1], inputs)
    cdef idx kernel = told(state, "kW", call.kW, weight.size[1] // inputs)
    cdef ConvolutionShape shape = check_sequence(state, call, &x, kernel, call.groups, outputs)
    convolve_transposing(state, call, &shape, weight=Transposition(outputs, kernel, inputs, 1),
                         bias=Transposition(1, 1, 1, 1))
