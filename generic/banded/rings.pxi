"""What a thread knows while it works down a box."""

from .banded cimport MOST_STAGES, ChainArrays, ChainPlan, Stage, Strides
from .common cimport ceil_div, idx, real

include "layer.pxi"
include "stages.pxi"


# The part of an image that a box touches, in an array or in a ring.
cdef struct Rows:
    real* data  # the first of `channels` and of `columns`, in the row `first`
    Strides strides
    Interval channels, columns
    idx first, stop  # The rows before `stop` have been computed.
    idx capacity  # Row first + capacity takes the place of row `first`.


# Lies at the start of each worker's memory. Stage s reads images[s] and writes images[s + 1].
cdef struct Progress:
    idx next_piece  # the one that can go on with the rings as they are
    const ChainPlan* plan
    ChainArrays arrays  # moved on to the box's sample
    idx plane  # of the output
    Interval rows  # of the output
    idx* tables[2]
    Rows images[MOST_STAGES + 1]


cdef inline idx length_of(Interval interval) noexcept nogil:
    return interval.stop - interval.start


cdef inline idx row_offset(const Rows* image, idx row) noexcept nogil:
    cdef idx slot = row - image.first
    return (slot if slot < image.capacity else slot % image.capacity) * image.strides.axis[1]


cdef inline idx residual_offset(
    const Progress* progress, idx plane, idx row, idx column
) noexcept nogil:
    cdef const idx* steps = &progress.plan.request.residual.axis[0]
    return plane * steps[0] + row * steps[1] + column * steps[2]


# The part of a band that lies in one stride phase. Output q of the stage's window lies at
# q * cell + corner. A layer that is not transposed has one phase, with cells of one position.
cdef struct Phase:
    idx number
    idx cell[3]
    idx corner[3]
    idx plane  # of the output
    Interval rows  # of cells
    idx columns


cdef bint find_phase(
    Phase* phase, const Progress* progress, int s, Interval rows, idx number
) noexcept nogil:
    """Returns whether the band has any outputs in it."""
    cdef const Stage* stage = &progress.plan.stages[s]
    cdef Interval columns = progress.images[s + 1].columns
    cdef idx* cell = &phase.cell[0]
    cdef idx* corner = &phase.corner[0]
    cdef int i
    for i in range(3):
        cell[i], corner[i] = stage.layer.axis[i].stride if stage.layer.transposed else 1, 0
    if stage.layer.transposed:
        unravel(number, cell[1], cell[2], corner)
        rows.stop = min(rows.stop, ceil_div(stage.extent[1] - corner[1], cell[1]))
        columns.stop = min(columns.stop, ceil_div(stage.extent[2] - corner[2], cell[2]))
    phase.number, phase.plane = number, progress.plane * cell[0] + corner[0]
    phase.rows, phase.columns = rows, length_of(columns)
    return phase.columns > 0 and rows.start < rows.stop and phase.plane < stage.extent[0]
