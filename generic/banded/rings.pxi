"""What a thread knows while it works down a box."""

from .banded cimport MOST_STAGES, ChainArrays, ChainPlan, Strides
from .common cimport idx, real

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
