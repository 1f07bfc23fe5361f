"""Exchanges two axes of an array, for operators whose layout is not the engine's."""

from .common cimport State, ceil_div, for_each, idx, real, scratch, threads_for


cdef struct TransposeJob:
    const ReorderKernels* kernels
    real* to
    const real* source
    Transposition shape
    idx strips, bands


cdef enum:
    PATCH_COLUMNS = 64  # a piece's share of the second axis
    PATCH_ROWS = 256  # and of the first


cdef void transpose_patch(const void* context, idx piece, int worker) noexcept nogil:
    cdef const TransposeJob* job = <const TransposeJob*>context
    cdef Transposition shape = job.shape
    cdef idx inner = shape.inner, start = piece % job.strips * PATCH_COLUMNS
    cdef idx row = piece // job.strips % job.bands * PATCH_ROWS
    cdef idx matrix = piece // job.strips // job.bands * shape.first * shape.second
    cdef idx count = min(<idx>PATCH_COLUMNS, shape.second - start)
    cdef const real* source = job.source + (matrix + row * shape.second + start) * inner
    cdef real* to = job.to + (matrix + start * shape.first + row) * inner
    cdef View view = whole(min(<idx>PATCH_ROWS, shape.first - row), inner)
    view.row_step = shape.second * inner
    if inner == 1:
        job.kernels.transpose(to, shape.first, source, shape.second, view.rows, count, NULL)
    else:
        job.kernels.gather(to, shape.first * inner, inner, source, inner, count, &view)


cdef void transpose_axes(State* state, real* to, const real* source, Transposition shape) noexcept nogil:
    """Writes an array of shape (outer, second, first, inner)."""
    cdef TransposeJob job = TransposeJob(kernels=reorder_kernels(state.isa), to=to, source=source, shape=shape,
                               strips=ceil_div(shape.second, PATCH_COLUMNS),
                               bands=ceil_div(shape.first, PATCH_ROWS))
    for_each(transpose_patch, &job, shape.outer * job.bands * job.strips,
             threads_for(state, <double>shape.outer * shape.first * shape.second * shape.inner))


cdef real* transposed_copy(State* state, real* source, Transposition shape) noexcept nogil:
    """A transposed_copy copy in scratch memory, or the array itself if swapping would not change it."""
    if state.status or not source or shape.first == 1 or shape.second == 1:
        return source
    cdef real* copy = <real*>scratch(state, shape.outer * shape.first * shape.second * shape.inner,
                                     sizeof(real))
    if copy:
        transpose_axes(state, copy, source, shape)
    return copy


cdef void transpose_back(State* state, real* original, const real* copy, Transposition shape) noexcept nogil:
    if not state.status and copy != original:
        shape.first, shape.second = shape.second, shape.first
        transpose_axes(state, original, copy, shape)


cdef extern from "reorder/reorder.h" nogil:
    const ReorderKernels* table_for "reorder_kernels"(int isa)


cdef const ReorderKernels* reorder_kernels(int isa) noexcept nogil:
    return table_for(isa)
