"""The threaded transposes and changes of layout that reorder.pxd describes."""

from .common cimport (
    Layout, State, ceil_div, for_each, idx, is_channels_last, is_planar, real, scratch, threads_for,
)

include "kept.pxi"


cdef extern from "reorder/reorder.h" nogil:
    const ReorderKernels* table_for "reorder_kernels"(int isa)


cdef const ReorderKernels* reorder_kernels(int isa) noexcept nogil:
    return table_for(isa)


# A stack of matrices whose entries are runs of `inner` elements. Steps count elements.
cdef struct MatrixCopy:
    const ReorderKernels* kernels
    real* to
    const real* source
    Transposition shape  # The source's matrices have `first` rows and `second` columns.
    idx to_matrix, to_row, source_matrix, source_row
    bint transposes


cdef enum:
    PATCH_ROWS = 256  # One piece of work takes this many rows of the source,
    PATCH_COLUMNS = 64  # and this many columns if it transposes them,
    COPIED_COLUMNS = 4096  # or this many if it does not.


cdef inline idx patch_width(const MatrixCopy* job) noexcept nogil:
    return PATCH_COLUMNS if job.transposes else COPIED_COLUMNS


cdef void copy_patch(const void* context, idx piece, int worker) noexcept nogil:
    cdef const MatrixCopy* job = <const MatrixCopy*>context
    cdef idx inner = job.shape.inner, width = patch_width(job)
    cdef idx across = ceil_div(job.shape.second, width)
    cdef idx down = ceil_div(job.shape.first, PATCH_ROWS), matrix = piece // across // down
    cdef idx row = piece // across % down * PATCH_ROWS, column = piece % across * width
    cdef idx rows = min(<idx>PATCH_ROWS, job.shape.first - row)
    cdef idx columns = min(width, job.shape.second - column)
    cdef const real* source = (job.source + matrix * job.source_matrix + row * job.source_row
                               + column * inner)
    cdef real* to = job.to + matrix * job.to_matrix
    cdef View view = whole(rows, inner if job.transposes else columns)
    view.row_step = job.source_row
    if not job.transposes:
        job.kernels.gather(to + row * job.to_row + column, 0, job.to_row, source, 0, 1, &view)
        return
    to += column * job.to_row + row * inner
    if inner == 1:
        job.kernels.transpose(to, job.to_row, source, job.source_row, rows, columns, NULL)
    else:
        job.kernels.gather(to, job.to_row, inner, source, inner, columns, &view)


cdef void copy_matrices(const MatrixCopy* job, int threads) noexcept nogil:
    cdef idx down = ceil_div(job.shape.first, PATCH_ROWS)
    cdef idx across = ceil_div(job.shape.second, patch_width(job))
    for_each(copy_patch, job, job.shape.outer * down * across, threads)


cdef void convert_layout(
    const ReorderKernels* kernels, real* to, Layout to_layout, const real* source,
    Layout source_layout, idx batch, idx channels, idx volume, int threads,
) noexcept nogil:
    if (source_layout.sample == volume * source_layout.position
            and to_layout.sample == volume * to_layout.position):
        batch, volume = 1, batch * volume  # In both arrays, the samples continue one another.
    # A row is a channel of a planar array, and a position of a channels-last one.
    cdef bint from_planar = is_planar(source_layout) and (
        volume > 1 or not is_channels_last(source_layout)
    )
    cdef bint to_planar = is_planar(to_layout) if from_planar else not is_channels_last(to_layout)
    cdef MatrixCopy job = MatrixCopy(
        kernels=kernels, to=to, source=source, transposes=from_planar != to_planar,
        shape=Transposition(outer=batch, first=channels if from_planar else volume,
                            second=volume if from_planar else channels, inner=1),
        to_matrix=to_layout.sample, to_row=to_layout.channel if to_planar else to_layout.position,
        source_matrix=source_layout.sample,
        source_row=source_layout.channel if from_planar else source_layout.position,
    )
    copy_matrices(&job, threads)


cdef void transpose_axes(
    State* state, real* to, const real* source, Transposition shape
) noexcept nogil:
    cdef idx size = shape.first * shape.second * shape.inner
    cdef MatrixCopy job = MatrixCopy(
        kernels=reorder_kernels(state.isa), to=to, source=source, shape=shape, transposes=True,
        to_matrix=size, to_row=shape.first * shape.inner, source_matrix=size,
        source_row=shape.second * shape.inner,
    )
    copy_matrices(&job, threads_for(state, <double>shape.outer * size))


cdef real* transposed_copy(State* state, real* source, Transposition shape) noexcept nogil:
    if state.status or not source or shape.first == 1 or shape.second == 1:
        return source
    cdef real* copy = <real*>scratch(state, shape.outer * shape.first * shape.second * shape.inner,
                                     sizeof(real))
    if copy:
        transpose_axes(state, copy, source, shape)
    return copy


cdef void transpose_back(
    State* state, real* original, const real* copy, Transposition shape
) noexcept nogil:
    if not state.status and copy != original:
        shape.first, shape.second = shape.second, shape.first
        transpose_axes(state, original, copy, shape)
