"""GatedLinear: the first half of an axis times the sigmoid of its second half.

Its arguments are under [GatedLinear] in pyx/signatures.toml.
"""

from libc.string cimport memcpy

from .calls cimport PointwiseCall
from .common cimport (
    THNN_AUTO, THNN_MAX_DIMS, THNN_VALUE_ERROR, State, Tensor, count_of, expect_like, fail, idx,
    reals, refuse_shape, shape_output_as,
)
from .elementwise cimport GLU_BACKWARD, GLU_FORWARD, FormulaOperands, run_formula


cdef void GatedLinear(State* state, const PointwiseCall* call) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef Tensor* result = call.gradInput or call.output
    cdef idx dim = input.ndim - 1 if call.dim == THNN_AUTO else call.dim
    if not input.ndim:
        refuse_shape(state, input, "at least one axis")
    elif not 0 <= dim < input.ndim:
        fail(state, THNN_VALUE_ERROR, "dim is %lld, expected 0 to %d", dim, input.ndim - 1)
    elif input.size[dim] % 2:
        refuse_shape(state, input, "an even size along axis dim")
    if state.status:
        return
    cdef idx size[THNN_MAX_DIMS]
    cdef Tensor half = input[0]
    half.size = <idx*>memcpy(size, input.size, input.ndim * sizeof(idx))
    half.size[dim] //= 2
    expect_like(state, call.gradOutput, &half)
    shape_output_as(state, result, input if call.gradInput else &half)
    cdef FormulaOperands operands
    operands.read[0], operands.read[1] = reals(input), reals(call.gradOutput)
    operands.written[0], operands.width = reals(result), count_of(&half, dim, half.ndim)
    run_formula(state, GLU_BACKWARD if call.gradInput else GLU_FORWARD, &operands,
                count_of(&half, 0, dim))
