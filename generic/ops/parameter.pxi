"""The two passes over whole parameters that a training step makes.

Its arguments are under [parameter] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, Tensor, expect_like
from .elementwise cimport AXPY, ZERO_FILL

include "activation.pxi"


cdef void parameter_clear(State* state, const PointwiseCall* call) noexcept nogil:
    apply_formula(state, ZERO_FILL, call.values, call.values, <Tensor*>call.values, 0, 0)


cdef void parameter_move(State* state, const PointwiseCall* call) noexcept nogil:
    expect_like(state, call.values, call.step)
    apply_formula(state, AXPY, call.values, call.step, <Tensor*>call.values, call.factor, 0)
