"""The argmax of windows that are given one by one, in a list or alone."""

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t

from .common cimport Axis, State, idx, real, scratch

include "windows.pxi"


cdef extern from "pool/gathered.h" nogil:
    ctypedef struct WindowList:
        const idx* starts
        const int32_t* positions
        const int32_t* offsets
        idx rows, taps, dilation, ahead

    ctypedef struct GatheredKernels:
        idx lanes
        void pool_list(real* y, idx* indices, const real* x, idx position,
                       const WindowList* windows, idx count) nogil

    const GatheredKernels* gathered_kernels(int isa)


cdef enum:
    LEFT_OVER = 3  # The last windows, after which the kernel's loads could leave the input.
    WINDOWS_AHEAD_BYTES = 4 << 10


cdef void argmax_of_window(
    const real* x, const idx* step, const Axis* axis, const RowRange* taps, real* y, idx* index
) noexcept nogil:
    """The definition. `x` is the window's plane, in which the steps along T, H and W are `step`."""
    cdef idx i, j, k, t, h, w, position = -1
    cdef real value, best = -INFINITY
    for i in range(taps[0].count):
        for j in range(taps[1].count):
            t, h = taps[0].first + i * axis[0].dilation, taps[1].first + j * axis[1].dilation
            for k in range(taps[2].count):
                w = taps[2].first + k * axis[2].dilation
                value = x[t * step[0] + h * step[1] + w * step[2]]
                if value > best or value != value or position < 0:
                    best, position = value, (t * axis[1].size + h) * axis[2].size + w
    y[0], index[0] = best, position


cdef WindowList list_window_rows(State* state, const Axis* axis) noexcept nogil:
    """A list that lacks only the places of its windows."""
    cdef idx i, rows = axis[0].kernel * axis[1].kernel
    cdef int32_t* offsets = <int32_t*>scratch(state, rows, sizeof(int32_t))
    for i in range(rows if offsets else 0):
        offsets[i] = (i // axis[1].kernel * axis[0].dilation * axis[1].size
                      + i % axis[1].kernel * axis[1].dilation) * axis[2].size
    return WindowList(starts=NULL, positions=NULL, offsets=offsets, rows=rows, taps=axis[2].kernel,
                      dilation=axis[2].dilation, ahead=WINDOWS_AHEAD_BYTES // sizeof(real))


cdef void pool_window_list(
    int isa, const WindowList* windows, const Axis* axis, const real* x, idx position, real* y,
    idx* indices, idx count, idx remaining,
) noexcept nogil:
    """Pools `count` windows of dense planes, out of the `remaining` ones up to the input's end.

    The list counts from x, which has this `position` in its plane.
    """
    cdef idx[3] step = [axis[1].size * axis[2].size, axis[2].size, 1]
    cdef idx done = min(count, remaining - LEFT_OVER), volume = axis[0].size * step[0], i
    cdef RowRange taps[3]
    if volume > INT32_MAX or done < gathered_kernels(isa).lanes:
        done = 0
    else:
        gathered_kernels(isa).pool_list(y, indices, x, position, windows, done)
    for i in range(3):
        taps[i] = RowRange(first=0, count=axis[i].kernel)
    for i in range(done, count):
        argmax_of_window(x + windows.starts[i], &step[0], axis, &taps[0], y + i, indices + i)
        indices[i] += (position + windows.starts[i]) % volume
