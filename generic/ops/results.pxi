"""The check of a layer's results that the convolutions and the poolings share."""

from .calls cimport ConvCall, LocalCall, PoolCall
from .common cimport Shape, State, expect_shape, shape_output, shape_output_as


ctypedef fused LayerCall:
    ConvCall
    LocalCall
    PoolCall


cdef inline void shape_results(State* state, const LayerCall* call, Shape output) noexcept nogil:
    """Given the output's shape, sizes the output, or checks gradOutput and sizes any gradInput."""
    if call.gradOutput:
        expect_shape(state, call.gradOutput, output)
    else:
        shape_output(state, call.output, output)
    if call.gradInput:
        shape_output_as(state, call.gradInput, call.input)
