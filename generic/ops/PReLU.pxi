"""PReLU: a leaky ReLU that learns one slope, or one for each channel."""

from .channelwise cimport ChannelView, add_slope_gradient
from .common cimport (
    THNN_AUTO, State, Tensor, count_of, dims, expect_like, expect_shape, idx, reals, refuse_shape,
    told,
)
from .elementwise cimport PRELU_BY_COLUMN, PRELU_BY_ROW, FormulaOperands, run_formula

include "activation.pxi"
include "planar_channels.pxi"


cdef ChannelView read_slopes(
    State* state, const Tensor* input, const Tensor* weight, idx nOutputPlane
) noexcept nogil:
    """Returns a view of the input that has a channel for each slope."""
    cdef int axis = input.ndim > 1
    cdef idx slopes = 1
    if nOutputPlane != 0 and not (nOutputPlane == THNN_AUTO and weight.count == 1):
        if input.ndim:
            slopes = told(state, "nOutputPlane", nOutputPlane, input.size[axis])
        else:
            refuse_shape(state, input, "(C,) or (N, C, ...)")
    expect_shape(state, weight, dims(slopes))
    if slopes == 1:
        return planar_view(1, 1, input.count)
    return planar_view(count_of(input, 0, axis), slopes, count_of(input, axis + 1, input.ndim))


cdef void PReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, idx nOutputPlane
) noexcept nogil:
    PReLU_updateGradInput(state, input, input, output, weight, nOutputPlane)


cdef void PReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx nOutputPlane,
) noexcept nogil:
    cdef ChannelView x = read_slopes(state, input, weight, nOutputPlane)
    cdef FormulaOperands operands
    read_activation(state, &operands, input, gradOutput, gradInput)
    operands.read[2], operands.planes = reals(weight), x.channels
    if x.positions == 1:
        operands.width = x.channels
        run_formula(state, PRELU_BY_COLUMN, &operands, x.samples)
    else:
        operands.width = x.positions
        run_formula(state, PRELU_BY_ROW, &operands, x.samples * x.channels)


cdef void PReLU_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, const Tensor* gradInput,
    const Tensor* weight, Tensor* gradWeight, const Tensor* gradWeightBuf,
    const Tensor* gradWeightBuf2, idx nOutputPlane, double scale,
) noexcept nogil:
    cdef ChannelView x = read_slopes(state, input, gradWeight, nOutputPlane)
    expect_like(state, gradOutput, input)
    if not state.status and input.count:
        add_slope_gradient(state, reals(gradWeight), scale, reals(input), reals(gradOutput), x)
