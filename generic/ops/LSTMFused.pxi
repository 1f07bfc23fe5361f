"""LSTMFused: the elementwise part of an LSTM cell, after its two matrix products."""

from .common cimport State, Tensor, reals
from .elementwise cimport LSTM_BACKWARD, LSTM_FORWARD, run_formula

include "recurrent_cell.pxi"


cdef void LSTMFused_updateOutput(
    State* state, Tensor* input, const Tensor* hidden, const Tensor* bias1, const Tensor* bias2,
    const Tensor* previous, Tensor* output, Tensor* outputCell,
) noexcept nogil:
    cdef RecurrentCell cell
    start_cell_forward(&cell, state, 4, input, hidden, bias1, bias2, previous)
    add_cell_output(&cell, output, 1)
    add_cell_output(&cell, outputCell, 1)
    cell.operands.written[2] = reals(input)
    run_formula(state, LSTM_FORWARD, &cell.operands, cell.units.batch)


cdef void LSTMFused_updateGradInput(
    State* state, const Tensor* storage, Tensor* gradInGates, const Tensor* cx, const Tensor* cy,
    const Tensor* gradOutput, const Tensor* gradOutputCell, Tensor* gradInputCx,
) noexcept nogil:
    cdef RecurrentCell cell
    start_cell(&cell, state, cx)
    add_cell_input(&cell, storage, in_blocks(&cell, 4))
    add_cell_input(&cell, cx, in_blocks(&cell, 1))
    add_cell_input(&cell, cy, in_blocks(&cell, 1))
    add_cell_input(&cell, gradOutput, in_blocks(&cell, 1))
    add_cell_input(&cell, gradOutputCell, in_blocks(&cell, 1))
    add_cell_output(&cell, gradInGates, 4)
    add_cell_output(&cell, gradInputCx, 1)
    run_formula(state, LSTM_BACKWARD, &cell.operands, cell.units.batch)
