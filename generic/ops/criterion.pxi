"""The checks of the criteria that have one term for each element."""

from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, fail, idx, real, reals, refuse_shape, shape_output,
    shape_output_as,
)
from .losses cimport BCE_LOSS, LossOperands, PointwiseLoss, pointwise_loss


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


cdef void criterion(
    State* state, PointwiseLoss loss, const Tensor* input, const Tensor* target, Tensor* result,
    bint backward, bint average, const Tensor* weights=NULL, double margin=0,
) noexcept nogil:
    expect_count(state, target, input)
    expect_count(state, weights, input)
    if backward:
        shape_output_as(state, result, input)
    else:
        shape_output(state, result, dims(1))
    if state.status:
        return
    cdef real* gradient = reals(result) if backward else NULL
    cdef LossOperands operands = LossOperands(x=reals(input), target=reals(target), margin=margin,
                                              weights=reals(weights), gradient=gradient, scale=1)
    cdef double value = pointwise_loss(state, loss, operands, input.count, average)
    if loss == BCE_LOSS and value != value:
        expect_probabilities(state, input)
    if not backward and not state.status:
        reals(result)[0] = value
