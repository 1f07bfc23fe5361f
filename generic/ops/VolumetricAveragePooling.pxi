"""VolumetricAveragePooling: the mean of each window."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, THNN_VALUE_ERROR, Axis, Planes, State, Tensor, Window, fail, idx,
    planes_of, sliding, window_over,
)

include "pooling_calls.pxi"


cdef Window window_inside(
    State* state, const Planes* x, Axis t, Axis h, Axis w, bint ceil_mode
) noexcept nogil:
    """A window that is no longer than the input, whatever the padding."""
    cdef Window window = window_over(state, x, t, h, w, POOL_CEIL if ceil_mode else POOL_FLOOR)
    cdef const char* letters = "THW"
    cdef int i
    for i in range(3):
        if window.axis[i].kernel > x.size[i]:
            fail(state, THNN_VALUE_ERROR, "k%c is %lld, expected at most input's length %lld",
                 letters[i], window.axis[i].kernel, x.size[i])
    return window


cdef void VolumetricAveragePooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx kT, idx kW, idx kH, idx dT, idx dW,
    idx dH, idx padT, idx padW, idx padH, bint ceil_mode, bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_inside(state, &x, sliding(kT, dT, padT), sliding(kH, dH, padH),
                                       sliding(kW, dW, padW), ceil_mode)
    average(state, &x, &window, input, output, divisor_for(count_include_pad))


cdef void VolumetricAveragePooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx kT, idx kW,
    idx kH, idx dT, idx dW, idx dH, idx padT, idx padW, idx padH, bint ceil_mode,
    bint count_include_pad,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_inside(state, &x, sliding(kT, dT, padT), sliding(kH, dH, padH),
                                       sliding(kW, dW, padW), ceil_mode)
    average_gradient(state, &x, &window, input, gradOutput, gradInput,
                     divisor_for(count_include_pad))
