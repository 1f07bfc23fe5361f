"""GatedLinear, GRUFused and LSTMFused, whose arrays hold several blocks side by side."""

from libc.string cimport memcpy

from .common cimport (
    THNN_AUTO, THNN_MAX_DIMS, THNN_VALUE_ERROR, Planes, Shape, State, Tensor, count_of, dims,
    expect_like, expect_shape, fail, idx, planes_of, reals, refuse_shape, shape_like, shape_output,
    shape_output_as,
)

include "elementwise.pxi"


cdef idx halve(
    State* state, const Tensor* input, idx dim, Tensor* half, idx* size, Operands* operands
) noexcept nogil:
    """Gives `half` GatedLinear's output shape, held in `size`, and returns the number of rows."""
    half[0] = input[0]
    operands.width = 0
    if dim == THNN_AUTO:
        dim = input.ndim - 1
    if not input.ndim:
        refuse_shape(state, input, "at least one axis")
    elif not 0 <= dim < input.ndim:
        fail(state, THNN_VALUE_ERROR, "dim is %lld, expected 0 to %d", dim, input.ndim - 1)
    elif input.size[dim] % 2:
        refuse_shape(state, input, "an even size along axis dim")
    if state.status:
        return 0
    half.size = <idx*>memcpy(size, input.size, input.ndim * sizeof(idx))
    half.size[dim] //= 2
    operands.read[0], operands.width = reals(input), count_of(half, dim, half.ndim)
    return count_of(half, 0, dim)


cdef void GatedLinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx dim
) noexcept nogil:
    cdef Operands operands
    cdef Tensor half
    cdef idx size[THNN_MAX_DIMS]
    cdef idx rows = halve(state, input, dim, &half, size, &operands)
    shape_output_as(state, output, &half)
    operands.written[0] = reals(output)
    apply(state, formulas(state.isa).gated, EXPONENTIAL, &operands, rows)


cdef void GatedLinear_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx dim
) noexcept nogil:
    cdef Operands operands
    cdef Tensor half
    cdef idx size[THNN_MAX_DIMS]
    cdef idx rows = halve(state, input, dim, &half, size, &operands)
    expect_like(state, gradOutput, &half)
    shape_output_as(state, gradInput, input)
    operands.read[1], operands.written[0] = reals(gradOutput), reals(gradInput)
    apply(state, formulas(state.isa).gated_gradient, EXPONENTIAL + PLAIN, &operands, rows)


# A recurrent cell's call, whose arrays are added in the order that its formula takes them.
cdef struct Cell:
    State* state
    Planes units
    Operands operands
    int reads
    int writes


cdef void start_cell(Cell* cell, State* state, const Tensor* model) noexcept nogil:
    """`model` has the shape ([N,] H) of a state."""
    cell.state, cell.reads, cell.writes = state, 0, 0
    if not 1 <= model.ndim <= 2 or not model.size[model.ndim - 1]:
        refuse_shape(state, model, "([N,] H), H above 0")
    cell.units = planes_of(state, model, 0)
    cell.operands.width = cell.units.planes


cdef inline Shape in_blocks(const Cell* cell, int blocks) noexcept nogil:
    return shape_like(&cell.units, blocks * cell.units.planes, &cell.units.size[0])


cdef void add_input(Cell* cell, const Tensor* tensor, Shape shape) noexcept nogil:
    expect_shape(cell.state, tensor, shape)
    cell.operands.read[cell.reads] = reals(tensor)
    cell.reads += 1


cdef void add_output(Cell* cell, Tensor* tensor, int blocks) noexcept nogil:
    shape_output(cell.state, tensor, in_blocks(cell, blocks))
    cell.operands.written[cell.writes] = reals(tensor)
    cell.writes += 1


cdef void start_forward(
    Cell* cell, State* state, int gates, const Tensor* input, const Tensor* hidden,
    const Tensor* bias1, const Tensor* bias2, const Tensor* previous,
) noexcept nogil:
    start_cell(cell, state, previous)
    if (bias1 == NULL) != (bias2 == NULL):
        fail(state, THNN_VALUE_ERROR, "one of bias1 and bias2 is missing, expected both or none")
    add_input(cell, input, in_blocks(cell, gates))
    add_input(cell, hidden, in_blocks(cell, gates))
    add_input(cell, bias1, dims(gates * cell.units.planes))
    add_input(cell, bias2, dims(gates * cell.units.planes))
    add_input(cell, previous, in_blocks(cell, 1))


cdef void GRUFused_updateOutput(
    State* state, const Tensor* input, const Tensor* hidden, const Tensor* bias1,
    const Tensor* bias2, const Tensor* hx, Tensor* output, Tensor* storage,
) noexcept nogil:
    cdef Cell cell
    start_forward(&cell, state, 3, input, hidden, bias1, bias2, hx)
    add_output(&cell, output, 1)
    add_output(&cell, storage, 5)
    apply(state, formulas(state.isa).gru, 4 * EXPONENTIAL, &cell.operands, cell.units.batch)


cdef void GRUFused_updateGradInput(
    State* state, Tensor* gradInInput, Tensor* gradInHidden, const Tensor* gradOutput,
    Tensor* gradInputHx, const Tensor* storage,
) noexcept nogil:
    cdef Cell cell
    start_cell(&cell, state, gradOutput)
    add_input(&cell, storage, in_blocks(&cell, 5))
    add_input(&cell, gradOutput, in_blocks(&cell, 1))
    add_output(&cell, gradInInput, 3)
    add_output(&cell, gradInHidden, 3)
    add_output(&cell, gradInputHx, 1)
    apply(state, formulas(state.isa).gru_gradient, 7 * PLAIN, &cell.operands, cell.units.batch)


cdef void LSTMFused_updateOutput(
    State* state, Tensor* input, const Tensor* hidden, const Tensor* bias1, const Tensor* bias2,
    const Tensor* previous, Tensor* output, Tensor* outputCell,
) noexcept nogil:
    cdef Cell cell
    start_forward(&cell, state, 4, input, hidden, bias1, bias2, previous)
    add_output(&cell, output, 1)
    add_output(&cell, outputCell, 1)
    cell.operands.written[2] = reals(input)
    apply(state, formulas(state.isa).lstm, 6 * EXPONENTIAL, &cell.operands, cell.units.batch)


cdef void LSTMFused_updateGradInput(
    State* state, const Tensor* storage, Tensor* gradInGates, const Tensor* cx, const Tensor* cy,
    const Tensor* gradOutput, const Tensor* gradOutputCell, Tensor* gradInputCx,
) noexcept nogil:
    cdef Cell cell
    start_cell(&cell, state, cx)
    add_input(&cell, storage, in_blocks(&cell, 4))
    add_input(&cell, cx, in_blocks(&cell, 1))
    add_input(&cell, cy, in_blocks(&cell, 1))
    add_input(&cell, gradOutput, in_blocks(&cell, 1))
    add_input(&cell, gradOutputCell, in_blocks(&cell, 1))
    add_output(&cell, gradInGates, 4)
    add_output(&cell, gradInputCx, 1)
    apply(state, formulas(state.isa).lstm_gradient, 2 * EXPONENTIAL, &cell.operands,
          cell.units.batch)
