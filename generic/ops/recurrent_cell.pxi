"""The checks of GRUFused and LSTMFused, whose arrays hold a block of H columns for each gate."""

from .calls cimport PointwiseCall
from .common cimport (
    THNN_VALUE_ERROR, Planes, Shape, State, Tensor, dims, expect_shape, fail, planes_of, reals,
    refuse_shape, shape_like, shape_output,
)
from .elementwise cimport FormulaOperands


# A recurrent cell's call, whose arrays are added in the order that its formula takes them.
cdef struct RecurrentCell:
    State* state
    Planes units
    FormulaOperands operands
    int reads, writes


cdef void start_cell(RecurrentCell* cell, State* state, const Tensor* model) noexcept nogil:
    """`model` has the shape ([N,] H) of a state."""
    cell.state, cell.reads, cell.writes = state, 0, 0
    if not 1 <= model.ndim <= 2 or not model.size[model.ndim - 1]:
        refuse_shape(state, model, "([N,] H), H above 0")
    cell.units = planes_of(state, model, 0)
    cell.operands.width = cell.units.planes


cdef inline Shape in_blocks(const RecurrentCell* cell, int blocks) noexcept nogil:
    return shape_like(&cell.units, blocks * cell.units.planes, &cell.units.size[0])


cdef void add_cell_input(RecurrentCell* cell, const Tensor* tensor, Shape shape) noexcept nogil:
    expect_shape(cell.state, tensor, shape)
    cell.operands.read[cell.reads] = reals(tensor)
    cell.reads += 1


cdef void add_cell_output(RecurrentCell* cell, Tensor* tensor, int blocks) noexcept nogil:
    shape_output(cell.state, tensor, in_blocks(cell, blocks))
    cell.operands.written[cell.writes] = reals(tensor)
    cell.writes += 1


cdef void start_cell_forward(
    RecurrentCell* cell, State* state, const PointwiseCall* call, int gates, const Tensor* previous
) noexcept nogil:
    start_cell(cell, state, previous)
    if (call.bias1 == NULL) != (call.bias2 == NULL):
        fail(state, THNN_VALUE_ERROR, "one of bias1 and bias2 is missing, expected both or none")
    add_cell_input(cell, call.input, in_blocks(cell, gates))
    add_cell_input(cell, call.hidden, in_blocks(cell, gates))
    add_cell_input(cell, call.bias1, dims(gates * cell.units.planes))
    add_cell_input(cell, call.bias2, dims(gates * cell.units.planes))
    add_cell_input(cell, previous, in_blocks(cell, 1))
    add_cell_output(cell, call.output, 1)
