"""Indices that count from the start of each window: those of temporal and adaptive max pooling."""

from .common cimport Axis, State, Tensor, Window, ceil_div, for_each, idx, scratch, threads_for
from .pooling cimport NO_DIVISOR

include "windows.pxi"


cdef enum:
    FEWEST_IN_BLOCK = 256  # Outputs, so that the loops over a block are long.


# The windows of a block of outputs. The next block has the same ones, `advance` further on.
cdef struct OffsetTable:
    idx outputs, advance
    idx reach  # The windows end before this position.
    idx pitch  # From a window's row to the next.
    idx* corners  # The position at which each window starts.
    bint columns  # Whether the offsets of the rows are followed by those of the columns.
    idx* limits[2]  # The height and the width of each window.


cdef bint allocate_offsets(State* state, OffsetTable* table, bint columns) noexcept nogil:
    table.corners, table.columns = <idx*>scratch(state, table.outputs, 3 * sizeof(idx)), columns
    table.limits = [table.corners + table.outputs, table.corners + 2 * table.outputs]
    return not state.status


cdef void list_frame_offsets(
    State* state, OffsetTable* table, const Axis* axis, idx features
) noexcept nogil:
    """A block is a few frames."""
    cdef idx frames = min(ceil_div(FEWEST_IN_BLOCK, features), axis.out), o, i
    table.outputs, table.pitch = frames * features, features
    table.advance = frames * min(axis.stride, axis.size) * features
    table.reach = ((frames - 1) * axis.stride + axis.kernel) * features
    for o in range(frames if allocate_offsets(state, table, False) else 0):
        for i in range(features):
            table.corners[o * features + i] = o * axis.stride * features + i
            table.limits[0][o * features + i] = axis.kernel


cdef void list_adaptive_offsets(
    State* state, OffsetTable* table, const Window* window, idx planes
) noexcept nogil:
    """A block is a few planes, but no more than make the table worth its while."""
    cdef const Axis* h = &window.axis[1]
    cdef const Axis* w = &window.axis[2]
    cdef const WindowRun* rows = adaptive_axis(state, h, NO_DIVISOR).runs
    cdef const WindowRun* columns = adaptive_axis(state, w, NO_DIVISOR).runs
    cdef idx at = 0, plane, o, i
    planes = min(ceil_div(FEWEST_IN_BLOCK, window.out_volume), ceil_div(planes, 8),
                 ceil_div(16 * FEWEST_IN_BLOCK, h.size * w.size))
    table.outputs, table.pitch = planes * window.out_volume, w.size
    table.advance = table.reach = planes * h.size * w.size
    for plane in range(planes if allocate_offsets(state, table, True) else 0):
        for o in range(h.out):
            for i in range(w.out):
                table.corners[at] = (plane * h.size + rows[o].first) * w.size + columns[i].first
                table.limits[0][at], table.limits[1][at] = rows[o].taps, columns[i].taps
                at += 1


cdef struct Relocation:
    OffsetTable table  # of one plane
    idx* rows
    idx planes, group  # in all, and in a piece


cdef void relocate_planes(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Relocation* job = <const Relocation*>context
    cdef OffsetTable table = job.table
    cdef idx plane, i, offset, outputs = job.planes * table.outputs
    cdef double inverse = 1.0 / table.pitch  # Exact enough for planes of up to 2**50 elements.
    cdef idx* rows
    for plane in range(piece * job.group, min((piece + 1) * job.group, job.planes)):
        rows = job.rows + plane * table.outputs
        for i in range(table.outputs):
            offset = rows[i] - table.corners[i]
            rows[i] = <idx>((offset + 0.5) * inverse)
            rows[outputs + i] = offset - rows[i] * table.pitch


cdef void to_window_offsets(State* state, const Window* window, Tensor* indices) noexcept nogil:
    cdef Relocation job
    if state.status or not indices.count:
        return
    list_adaptive_offsets(state, &job.table, window, 1)
    job.rows, job.planes = <idx*>indices.data, indices.count // 2 // job.table.outputs
    job.group = ceil_div(job.planes, 64)
    if not state.status:
        for_each(relocate_planes, &job, ceil_div(job.planes, job.group),
                 threads_for(state, 2.0 * indices.count))
