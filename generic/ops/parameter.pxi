"""The two passes over whole parameters that a training step makes."""

from .common cimport State, Tensor, expect_like
from .elementwise cimport AXPY, ZERO_FILL

include "activation.pxi"


cdef void parameter_clear(State* state, Tensor* values) noexcept nogil:
    activate(state, ZERO_FILL, values, values, values)


cdef void parameter_move(
    State* state, Tensor* values, const Tensor* step, double factor
) noexcept nogil:
    expect_like(state, values, step)
    activate(state, AXPY, values, step, values, factor)
