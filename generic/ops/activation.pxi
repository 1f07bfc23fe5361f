"""The checks that the activations share."""

from .calls cimport PointwiseCall
from .common cimport State, Tensor, expect_like, real, reals, shape_output_as
from .elementwise cimport Formula, FormulaOperands, run_formula


cdef void read_activation(
    State* state, FormulaOperands* operands, const Tensor* x, const Tensor* g, Tensor* result
) noexcept nogil:
    """Checks three arrays of one shape, and makes each a single row. Forward, pass x for g."""
    expect_like(state, g, x)
    shape_output_as(state, result, x)
    operands.read[0], operands.read[1], operands.written[0] = reals(x), reals(g), reals(result)
    operands.width = x.count


cdef void apply_formula(
    State* state, Formula formula, const Tensor* x, const Tensor* g, Tensor* result, double a,
    double b,
) noexcept nogil:
    cdef FormulaOperands operands
    read_activation(state, &operands, x, g, result)
    operands.a, operands.b = <real>a, <real>b
    run_formula(state, formula, &operands, 1)


cdef inline void activate(
    State* state, const PointwiseCall* call, Formula forward, Formula backward, double a=0,
    double b=0,
) noexcept nogil:
    """Serves both verbs. The gradient is found from the output if the function takes that."""
    if call.gradInput:
        apply_formula(state, backward, call.output or call.input, call.gradOutput, call.gradInput,
                      a, b)
    else:
        apply_formula(state, forward, call.input, call.input, call.output, a, b)
