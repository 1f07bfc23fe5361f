"""The declarations of include/reorder/reorder.h, and the arithmetic of its views."""

from .common cimport State, ceil_div, idx, real


cdef extern from "reorder/reorder.h" nogil:
    ctypedef struct View:
        idx rows, columns
        idx y_begin, y_end, x_begin, x_end
        idx first, row_step, x_step

    ctypedef struct ReorderKernels:
        void gather(real* block, idx block_step, idx pitch, const real* image, idx image_step,
                    idx count, const View* view) nogil
        void scatter(const real* block, idx block_step, idx pitch, real* image, idx image_step,
                     idx count, const View* view, bint add) nogil
        void unzip(real* evens, real* odds, idx block_step, idx pitch, const real* image,
                   idx image_step, idx count, const View* view) nogil
        void zip(const real* evens, const real* odds, idx block_step, idx pitch, real* image,
                 idx image_step, idx count, const View* view) nogil
        void transpose(real* to, idx to_row, const real* source, idx source_row, idx rows,
                       idx columns, const real* bias) nogil


cdef const ReorderKernels* reorder_kernels(int isa) noexcept nogil


# `count` positions along an axis of length `size`: start, start + step, ...
cdef struct Walk:
    idx start
    idx step
    idx count
    idx size


cdef inline idx steps_before(Walk walk, idx position) noexcept nogil:
    """How many of the walk's positions lie below `position`."""
    cdef idx ahead = max(position - walk.start, 0)
    return min(walk.count, ahead if walk.step == 1 else ceil_div(ahead, walk.step))


cdef inline View view_of(Walk y, Walk x) noexcept nogil:
    cdef View view
    view.rows, view.columns = y.count, x.count
    view.y_begin, view.y_end = steps_before(y, 0), steps_before(y, y.size)
    view.x_begin, view.x_end = steps_before(x, 0), steps_before(x, x.size)
    view.x_step = x.step
    view.row_step = view.first = 0
    if view.y_begin == view.y_end or view.x_begin == view.x_end:
        view.y_end = view.y_begin
    else:
        view.row_step = min(y.step, y.size) * x.size
        view.first = (y.start + view.y_begin * y.step) * x.size + x.start + view.x_begin * x.step
    return view


cdef inline View whole(idx rows, idx columns) noexcept nogil:
    return view_of(Walk(start=0, step=1, count=rows, size=rows),
                   Walk(start=0, step=1, count=columns, size=columns))


# An array of shape (outer, first, second, inner).
cdef struct Transposition:
    idx outer, first, second, inner


cdef void transpose_axes(State* state, real* to, const real* source, Transposition shape) noexcept nogil


cdef real* transposed_copy(State* state, real* source, Transposition shape) noexcept nogil


cdef void transpose_back(State* state, real* original, const real* copy, Transposition shape) noexcept nogil
