"""LSTMFused: the elementwise part of an LSTM cell, after its two matrix products.

Its arguments are under [LSTMFused] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport Shape, State, reals
from .elementwise cimport LSTM_BACKWARD, LSTM_FORWARD, run_formula

include "recurrent_cell.pxi"


cdef void LSTMFused_updateOutput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef RecurrentCell cell
    start_cell_forward(&cell, state, call, 4, call.cell)
    add_cell_output(&cell, call.outputCell, 1)
    cell.operands.written[2] = reals(call.input)
    run_formula(state, LSTM_FORWARD, &cell.operands, cell.units.batch)


cdef void LSTMFused_updateGradInput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef RecurrentCell cell
    start_cell(&cell, state, call.cx)
    cdef Shape units = in_blocks(&cell, 1)
    add_cell_input(&cell, call.storage, in_blocks(&cell, 4))
    add_cell_input(&cell, call.cx, units)
    add_cell_input(&cell, call.cy, units)
    add_cell_input(&cell, call.gradOutput, units)
    add_cell_input(&cell, call.gradOutputCell, units)
    add_cell_output(&cell, call.gradInGates, 4)
    add_cell_output(&cell, call.gradInputCx, 1)
    run_formula(state, LSTM_BACKWARD, &cell.operands, cell.units.batch)
