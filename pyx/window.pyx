"""The size rules of convolution and pooling."""

from libc.stdint cimport INT32_MAX

from .errors cimport fail
from .shapes cimport refuse_shape, told, within
from .types cimport THNN_AUTO, THNN_VALUE_ERROR, ceil_div, times


cdef void fit_axis(
    State* state, Axis* axis, char letter, Rounding rounding, const char* pad_name
) noexcept nogil:
    cdef bint pooling = rounding != CONVOLUTION
    if pooling and axis.stride == THNN_AUTO:
        axis.stride = axis.kernel
    # With each of these below 2**31, no position in a window overflows 64 bits.
    within(state, "k", axis.kernel, 1, INT32_MAX, letter)
    within(state, "d", axis.stride, 1, INT32_MAX, letter)
    within(state, "dilation", axis.dilation, 1, INT32_MAX, letter)
    cdef idx most = axis.kernel // 2 if pooling else INT32_MAX
    within(state, pad_name, axis.pad, 0, most, letter)
    within(state, pad_name, axis.pad_end, 0, most, letter)
    if state.status < 0:
        return

    cdef idx span = axis.dilation * (axis.kernel - 1) + 1
    cdef idx room = axis.pad + axis.size + axis.pad_end - span
    if room + (axis.stride - 1 if rounding == POOL_CEIL else 0) < 0:
        fail(state, THNN_VALUE_ERROR,
             "input has length %lld along %c and padding %lld, too short for k%c = %lld, "
             "which spans %lld", axis.size, letter, axis.pad, letter, axis.kernel, span)
    elif rounding == POOL_CEIL:
        axis.out = ceil_div(room + axis.stride, axis.stride)
        if (axis.out - 1) * axis.stride >= axis.size + axis.pad:
            axis.out -= 1
    else:
        axis.out = room // axis.stride + 1


cdef Window window_over(
    State* state, const Planes* x, Axis t, Axis h, Axis w, Rounding rounding,
    const char* pad_name="pad",
) noexcept nogil:
    """Checks the axes and works out their output lengths. After a failure, every length is 1."""
    cdef const char* letters = "THW"
    cdef Window window
    cdef int i
    window.axis = [t, h, w]
    window.out_volume = window.taps = 1
    for i in range(3):
        window.axis[i].size = x.size[i]
        fit_axis(state, &window.axis[i], letters[i], rounding, pad_name)
        if state.status < 0:
            window.axis[i] = sliding(1)
        window.out[i] = window.axis[i].out
        window.out_volume = times(window.out_volume, window.out[i])
        window.taps = times(window.taps, window.axis[i].kernel)
    return window


cdef void read_kernel(
    State* state, const Tensor* weight, int flat_ndim, int full_ndim, const char* layouts,
    Axis* axis, int axes,
) noexcept nogil:
    """Sets the kernels of the last `axes` of (T, H, W) from a weight whose shape ends in them.

    A flattened weight needs them given.
    """
    cdef const char** names = ["kT", "kH", "kW"]
    cdef int i
    if weight.ndim != flat_ndim and weight.ndim != full_ndim or weight.count == 0:
        refuse_shape(state, weight, layouts)
        return
    for i in range(3 - axes, 3):
        if weight.ndim == full_ndim:
            axis[i].kernel = told(state, names[i], axis[i].kernel, weight.size[full_ndim - 3 + i])
        elif axis[i].kernel == THNN_AUTO:
            fail(state, THNN_VALUE_ERROR, "%s are needed, since %s is flattened to %d axes",
                 b"kW and kH" if axes == 2 else b"kT, kW and kH", weight.name, flat_ndim)
