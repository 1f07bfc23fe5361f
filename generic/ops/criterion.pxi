"""The result of every criterion, and both verbs of those that have one term for each element."""

from .calls cimport PointwiseCall
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, fail, idx, real, reals, refuse_shape, shape_output,
    shape_output_as,
)
from .losses cimport BCE_LOSS, LossOperands, PointwiseLoss, pointwise_loss


cdef inline void shape_loss(State* state, const PointwiseCall* call) noexcept nogil:
    """Sizes the loss, or its gradient."""
    if call.gradInput:
        shape_output_as(state, call.gradInput, call.input)
    else:
        shape_output(state, call.output, dims(1))


cdef inline void store_loss(State* state, const PointwiseCall* call, double loss) noexcept nogil:
    if call.output and not state.status:
        reals(call.output)[0] = loss


cdef void expect_count(State* state, const Tensor* tensor, const Tensor* input) noexcept nogil:
    if tensor and tensor.count != input.count:
        refuse_shape(state, tensor, "as many elements as input has")


cdef void expect_probabilities(State* state, const Tensor* input) noexcept nogil:
    cdef const real* x = reals(input)
    cdef idx i
    for i in range(input.count):
        if x[i] < 0 or x[i] > 1:
            fail(state, THNN_VALUE_ERROR, "input holds %.9g at position %lld, expected 0 to 1",
                 <double>x[i], i)
            return


cdef inline void criterion(
    State* state, const PointwiseCall* call, PointwiseLoss loss
) noexcept nogil:
    expect_count(state, call.target, call.input)
    expect_count(state, call.weights, call.input)
    shape_loss(state, call)
    if state.status:
        return
    cdef LossOperands operands = LossOperands(
        x=reals(call.input), target=reals(call.target or call.input), margin=call.margin,
        weights=reals(call.weights), gradient=reals(call.gradInput), scale=1)
    cdef double value = pointwise_loss(state, loss, operands, call.input.count, call.sizeAverage)
    if loss == BCE_LOSS and value != value:
        expect_probabilities(state, call.input)
    store_loss(state, call, value)
