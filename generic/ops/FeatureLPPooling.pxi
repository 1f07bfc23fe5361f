"""FeatureLPPooling: the p-norm of each window of features.

Its arguments are under [FeatureLPPooling] in pyx/signatures.toml.
"""

from libc.math cimport isfinite

from .calls cimport PoolCall
from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, count_of, expect_shape, fail, idx, reals, refuse_shape,
    shape_output, shape_output_as,
)
from .pooling cimport MOST_NORM_TAPS, NormPooling, pool_norms


cdef enum:
    LONGEST_NORM_STRIDE = 4


cdef void FeatureLPPooling(State* state, const PoolCall* call) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef bint batched = call.batchMode, good = 1 <= input.ndim - batched <= 3
    cdef int axis
    for axis in range(batched, input.ndim):
        good = good and input.size[axis] > 0
    if not good:
        refuse_shape(state, input, b"(N, F[, A[, B]]), empty only in N" if batched
                     else b"(F[, A[, B]]), not empty")
    elif not 2 <= call.width <= min(<idx>MOST_NORM_TAPS, input.size[batched]):
        fail(state, THNN_VALUE_ERROR,
             "width is %lld, expected 2 to %d and at most input's %lld features",
             call.width, <int>MOST_NORM_TAPS, input.size[batched])
    elif not 1 <= call.stride <= LONGEST_NORM_STRIDE:
        fail(state, THNN_VALUE_ERROR, "stride is %lld, expected 1 to %d",
             call.stride, <int>LONGEST_NORM_STRIDE)
    elif call.power == 0 or not isfinite(call.power):
        fail(state, THNN_VALUE_ERROR, "power is %g, expected a finite number other than 0",
             call.power)
    if state.status:
        return

    cdef NormPooling pooling = NormPooling(
        samples=count_of(input, 0, batched), features=input.size[batched],
        inner=count_of(input, batched + 1, input.ndim), width=call.width, stride=call.stride,
        out=(input.size[batched] - call.width) // call.stride + 1, power=call.power)
    cdef Shape shape
    shape.ndim = input.ndim
    for axis in range(input.ndim):
        shape.size[axis] = pooling.out if axis == batched else input.size[axis]
    if call.gradInput:
        expect_shape(state, call.gradOutput, shape)
        expect_shape(state, call.output, shape)
        shape_output_as(state, call.gradInput, input)
    else:
        shape_output(state, call.output, shape)
    pool_norms(state, &pooling, reals(input), reals(call.output), reals(call.gradOutput),
               reals(call.gradInput))
