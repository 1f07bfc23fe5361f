"""The declarations of include/pool/pooling.h, and what all max poolings share."""

from libc.stdint cimport int32_t

from .common cimport Axis, Shape, State, Tensor, Window, idx, real, shape_output, skip_output

include "ranges.pxi"


cdef extern from "pool/pooling.h" nogil:
    ctypedef struct Band:
        const real* x
        idx rows, row_step, taps, tap_step, position, before, after, ahead

    ctypedef struct Stack:
        const real** slice
        idx count, gap

    ctypedef struct Windows:
        const idx* starts
        const int32_t* positions
        const int32_t* offsets
        idx rows, taps, dilation, ahead

    ctypedef void (*AlongRows)(real* peaks, idx gap, const Band* band, const Axis* w, idx begin,
                               idx end) noexcept nogil

    ctypedef struct PoolingKernels:
        idx lanes
        AlongRows along_rows[3]
        void turn_planes(real* turned, const real* x, idx plane_step, idx rows, idx row_step,
                         idx width) nogil
        void across_rows(real* peaks, const real* rows, idx gap, idx width, idx top, const Axis* h,
                         idx begin, idx end) nogil
        void across_slices(real* y, idx* indices, idx y_row, const Stack* stack, idx rows,
                           idx width) nogil
        void across_slices_of_planes(real* y, idx* indices, idx y_plane, const Stack* stack,
                                     idx length) nogil
        void whole_windows(real* y, idx* indices, const real* x, idx position,
                           const Windows* windows, idx count) nogil

    idx windows_alike(const Axis* axis, Taps taps, idx limit)
    const PoolingKernels* pooling_kernels(int isa)


cdef bint only_padding(const Window* window) noexcept nogil:
    """Whether the windows hold no input, which is true of all of them or of none.

    To step over a whole axis, a window needs a dilation above its length. As padding is at most
    half the kernel, that leaves room for one window on the axis.
    """
    cdef int i
    for i in range(3):
        if taps_inside(&window.axis[i], 0).count == 0:
            return True
    return False


cdef void shape_maxima(
    State* state, Tensor* output, Shape shape, Tensor* indices, Shape indices_shape,
    bint with_indices,
) noexcept nogil:
    shape_output(state, output, shape)
    if with_indices:
        shape_output(state, indices, indices_shape)
    else:
        skip_output(state, indices, "with_indices=False")
