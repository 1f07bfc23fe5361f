"""Transposes, changes of layout, and copies of strided and padded views.

There are two levels. `ReorderKernels` are single-threaded inner loops, which an engine calls from
its own pieces of work; include/reorder/reorder.h gives their contracts. The functions after them
move a whole array, and divide it among threads in patches that fit the L1 cache. kept.pxi has the
plans that a compiled network copies with.
"""

from .common cimport Layout, State, ceil_div, idx, real


cdef extern from "reorder/reorder.h" nogil:
    ctypedef struct View:
        idx rows, columns
        idx y_begin, y_end, x_begin, x_end
        idx first, row_step, x_step

    ctypedef struct BoxCopy:
        idx size[3]
        idx to[3]
        idx source "from"[3]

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
        void copy_box(real* to, const real* source, const BoxCopy* box) nogil


cdef const ReorderKernels* reorder_kernels(int isa) noexcept nogil


# The `count` positions start, start + step, ... along an axis of length `size`. Those that fall
# outside the axis are padding.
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
    """The view that these walks take of a contiguous image of y.size rows and x.size columns."""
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
    """The view of all of a contiguous image."""
    return view_of(Walk(start=0, step=1, count=rows, size=rows),
                   Walk(start=0, step=1, count=columns, size=columns))


# Copies `batch` images of `channels` by `volume` elements from one layout to another, on at most
# `threads` threads. It allocates nothing and leaves the gaps alone, so a plan can run it.
cdef void convert_layout(
    const ReorderKernels* kernels, real* to, Layout to_layout, const real* source,
    Layout source_layout, idx batch, idx channels, idx volume, int threads,
) noexcept nogil


# The shape (outer, first, second, inner) of a contiguous array whose middle axes are exchanged.
cdef struct Transposition:
    idx outer, first, second, inner


# Writes an array of shape (outer, second, first, inner).
cdef void transpose_axes(
    State* state, real* to, const real* source, Transposition shape
) noexcept nogil

# Returns the transposed array in scratch memory, or `source` if that is NULL or would not change.
cdef real* transposed_copy(State* state, real* source, Transposition shape) noexcept nogil

# Writes a transposed_copy of the same `shape` back to the array that it came from.
cdef void transpose_back(
    State* state, real* original, const real* copy, Transposition shape
) noexcept nogil
