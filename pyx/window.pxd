from .shapes cimport Planes
from .types cimport State, Tensor, idx


cdef extern from "window.h":
    ctypedef struct Axis:
        idx size
        idx out
        idx kernel
        idx stride
        idx pad
        idx pad_end
        idx dilation

    ctypedef struct Window:
        Axis axis[3]
        idx out[3]
        idx out_volume
        idx taps


cdef enum Rounding:
    CONVOLUTION  # sizes round down, and any padding goes
    POOL_FLOOR  # padding is at most half the kernel
    POOL_CEIL


cdef inline Axis sliding(idx kernel, idx stride=1, idx pad=0, idx dilation=1) noexcept nogil:
    """An axis with the same padding on both sides."""
    return Axis(size=1, out=1, kernel=kernel, stride=stride, pad=pad, pad_end=pad,
                dilation=dilation)


cdef Window window_over(
    State* state, const Planes* x, Axis t, Axis h, Axis w, Rounding rounding, const char* pad_name=*
) noexcept nogil
cdef void read_kernel(
    State* state, const Tensor* weight, int flat_ndim, int full_ndim, const char* layouts,
    Axis* axis, int axes,
) noexcept nogil
