"""PReLU: a leaky ReLU that learns one slope, or one for each channel.

Its arguments are under [PReLU] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .channelwise cimport ChannelView, add_slope_gradient
from .common cimport (
    THNN_AUTO, State, Tensor, count_of, dims, expect_like, expect_shape, idx, reals, refuse_shape,
    told,
)
from .elementwise cimport PRELU_BY_COLUMN, PRELU_BY_ROW, FormulaOperands, run_formula

include "activation.pxi"
include "planar_channels.pxi"


cdef ChannelView read_slopes(State* state, const PointwiseCall* call) noexcept nogil:
    """Returns a view of the input that has a channel for each slope."""
    cdef const Tensor* input = call.input
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef int axis = input.ndim > 1
    cdef idx slopes = 1
    if call.nOutputPlane != 0 and not (call.nOutputPlane == THNN_AUTO and weight.count == 1):
        if input.ndim:
            slopes = told(state, "nOutputPlane", call.nOutputPlane, input.size[axis])
        else:
            refuse_shape(state, input, "(C,) or (N, C, ...)")
    expect_shape(state, weight, dims(slopes))
    if slopes == 1:
        return planar_view(1, 1, input.count)
    return planar_view(count_of(input, 0, axis), slopes, count_of(input, axis + 1, input.ndim))


cdef void PReLU(State* state, const PointwiseCall* call) noexcept nogil:
    """Both directions multiply by the slope at the input."""
    cdef ChannelView x = read_slopes(state, call)
    cdef FormulaOperands operands
    read_activation(state, &operands, call.input, call.gradOutput or call.input,
                    call.gradInput or call.output)
    operands.read[2], operands.planes = reals(call.weight), x.channels
    if x.positions == 1:
        operands.width = x.channels
        run_formula(state, PRELU_BY_COLUMN, &operands, x.samples)
    else:
        operands.width = x.positions
        run_formula(state, PRELU_BY_ROW, &operands, x.samples * x.channels)


cdef void PReLU_accGradParameters(State* state, const PointwiseCall* call) noexcept nogil:
    cdef ChannelView x = read_slopes(state, call)
    expect_like(state, call.gradOutput, call.input)
    if not state.status and call.input.count:
        add_slope_gradient(state, reals(call.gradWeight), call.scale, reals(call.input),
                           reals(call.gradOutput), x)
