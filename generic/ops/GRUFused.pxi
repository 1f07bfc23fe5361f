"""GRUFused: the elementwise part of a GRU cell, after its two matrix products.

Its arguments are under [GRUFused] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State
from .elementwise cimport GRU_BACKWARD, GRU_FORWARD, run_formula

include "recurrent_cell.pxi"


cdef void GRUFused_updateOutput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef RecurrentCell cell
    start_cell_forward(&cell, state, call, 3, call.hx)
    add_cell_output(&cell, call.storage, 5)
    run_formula(state, GRU_FORWARD, &cell.operands, cell.units.batch)


cdef void GRUFused_updateGradInput(State* state, const PointwiseCall* call) noexcept nogil:
    cdef RecurrentCell cell
    start_cell(&cell, state, call.gradOutput)
    add_cell_input(&cell, call.storage, in_blocks(&cell, 5))
    add_cell_input(&cell, call.gradOutput, in_blocks(&cell, 1))
    add_cell_output(&cell, call.gradInInput, 3)
    add_cell_output(&cell, call.gradInHidden, 3)
    add_cell_output(&cell, call.gradInputHx, 1)
    run_formula(state, GRU_BACKWARD, &cell.operands, cell.units.batch)
