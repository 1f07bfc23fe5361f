"""The checks that SoftMax and LogSoftMax share."""

from .calls cimport PointwiseCall
from .channelwise cimport ChannelView, reshape_softmax
from .common cimport State, Tensor, count_of, expect_like, refuse_shape, shape_output_as

include "planar_channels.pxi"


cdef void softmax_layer(State* state, const PointwiseCall* call, bint logarithm) noexcept nogil:
    """Serves both verbs."""
    cdef const Tensor* input = call.input
    cdef bint backward = call.gradInput != NULL
    if not 1 <= input.ndim <= 4:
        refuse_shape(state, input, "(C,), (N, C), (C, H, W) or (N, C, H, W)")
    if backward:
        expect_like(state, call.output, input)
        expect_like(state, call.gradOutput, input)
    shape_output_as(state, call.gradInput or call.output, input)
    if state.status or not input.count:
        return
    cdef int axis = 1 - input.ndim % 2
    cdef ChannelView view = planar_view(count_of(input, 0, axis), input.size[axis],
                                        count_of(input, axis + 1, input.ndim))
    run_planar(state, call, reshape_softmax(state, view, backward, logarithm),
               input if not backward else call.output)
