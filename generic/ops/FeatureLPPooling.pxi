"""FeatureLPPooling: the p-norm of each window of features."""

from libc.math cimport isfinite

from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, count_of, dims, expect_shape, fail, idx, reals,
    refuse_shape, shape_output, shape_output_as,
)
from .pooling cimport MOST_NORM_TAPS, NormPooling, pool_norms


cdef enum:
    LONGEST_NORM_STRIDE = 4


cdef NormPooling norms_of(
    State* state, const Tensor* input, Shape* shape, double power, idx width, idx stride,
    bint batched,
) noexcept nogil:
    """Checks the arguments, and sets `shape` to the output's."""
    cdef NormPooling pooling = NormPooling(samples=0, features=1, inner=1, out=1, width=width,
                                           stride=stride, power=power)
    cdef int axis
    shape[0] = dims(0)
    cdef bint good = 1 <= input.ndim - batched <= 3
    for axis in range(batched, input.ndim):
        good = good and input.size[axis] > 0
    if not good:
        refuse_shape(state, input, b"(N, F[, A[, B]]), empty only in N" if batched
                     else b"(F[, A[, B]]), not empty")
    elif not 2 <= width <= min(<idx>MOST_NORM_TAPS, input.size[batched]):
        fail(state, THNN_VALUE_ERROR,
             "width is %lld, expected 2 to %d and at most input's %lld features",
             width, <int>MOST_NORM_TAPS, input.size[batched])
    elif not 1 <= stride <= LONGEST_NORM_STRIDE:
        fail(state, THNN_VALUE_ERROR, "stride is %lld, expected 1 to %d",
             stride, <int>LONGEST_NORM_STRIDE)
    elif power == 0 or not isfinite(power):
        fail(state, THNN_VALUE_ERROR, "power is %g, expected a finite number other than 0", power)
    if state.status:
        return pooling
    pooling.samples, pooling.features = count_of(input, 0, batched), input.size[batched]
    pooling.inner = count_of(input, batched + 1, input.ndim)
    pooling.out, shape.ndim = (pooling.features - width) // stride + 1, input.ndim
    for axis in range(input.ndim):
        shape.size[axis] = pooling.out if axis == batched else input.size[axis]
    return pooling


cdef void FeatureLPPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, double power, idx width, idx stride,
    bint batchMode,
) noexcept nogil:
    cdef Shape shape
    cdef NormPooling pooling = norms_of(state, input, &shape, power, width, stride, batchMode)
    shape_output(state, output, shape)
    pool_norms(state, &pooling, reals(input), reals(output), NULL, NULL)


cdef void FeatureLPPooling_updateGradInput(
    State* state, const Tensor* gradOutput, const Tensor* input, const Tensor* output,
    Tensor* gradInput, double power, idx width, idx stride, bint batchMode,
) noexcept nogil:
    cdef Shape shape
    cdef NormPooling pooling = norms_of(state, input, &shape, power, width, stride, batchMode)
    expect_shape(state, gradOutput, shape)
    expect_shape(state, output, shape)
    shape_output_as(state, gradInput, input)
    pool_norms(state, &pooling, reals(input), reals(output), reals(gradOutput), reals(gradInput))
