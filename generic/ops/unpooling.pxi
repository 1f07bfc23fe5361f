"""The checks and both verbs of the max unpoolings."""

from .calls cimport PoolCall
from .common cimport IDX_MAX, Planes, State, expect_shape, idx, shape_like, told, within
from .pooling cimport READ_AT_POSITIONS, STORE_AT_POSITIONS, follow_indices

include "results.pxi"


cdef void expect_length(State* state, const char* name, idx given, idx actual) noexcept nogil:
    """An output's length is positive, and agrees with gradOutput's if there is one."""
    within(state, name, told(state, name, given, actual), 1, IDX_MAX)


cdef void unpool(
    State* state, const PoolCall* call, const Planes* x, const idx* out
) noexcept nogil:
    expect_shape(state, call.indices, shape_like(x, x.planes, &x.size[0]))
    shape_results(state, call, shape_like(x, x.planes, out))
    follow_indices(state, READ_AT_POSITIONS if call.gradInput else STORE_AT_POSITIONS, x, NULL,
                   call.gradInput or call.input, call.gradOutput or call.output, call.indices)
