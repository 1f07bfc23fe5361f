"""GRUFused: the elementwise part of a GRU cell, after its two matrix products."""

from .common cimport State, Tensor
from .elementwise cimport GRU_BACKWARD, GRU_FORWARD, run_formula

include "recurrent_cell.pxi"


cdef void GRUFused_updateOutput(
    State* state, const Tensor* input, const Tensor* hidden, const Tensor* bias1,
    const Tensor* bias2, const Tensor* hx, Tensor* output, Tensor* storage,
) noexcept nogil:
    cdef RecurrentCell cell
    start_cell_forward(&cell, state, 3, input, hidden, bias1, bias2, hx)
    add_cell_output(&cell, output, 1)
    add_cell_output(&cell, storage, 5)
    run_formula(state, GRU_FORWARD, &cell.operands, cell.units.batch)


cdef void GRUFused_updateGradInput(
    State* state, Tensor* gradInInput, Tensor* gradInHidden, const Tensor* gradOutput,
    Tensor* gradInputHx, const Tensor* storage,
) noexcept nogil:
    cdef RecurrentCell cell
    start_cell(&cell, state, gradOutput)
    add_cell_input(&cell, storage, in_blocks(&cell, 5))
    add_cell_input(&cell, gradOutput, in_blocks(&cell, 1))
    add_cell_output(&cell, gradInInput, 3)
    add_cell_output(&cell, gradInHidden, 3)
    add_cell_output(&cell, gradInputHx, 1)
    run_formula(state, GRU_BACKWARD, &cell.operands, cell.units.batch)
