"""unfolded_copy and unfolded_acc: im2col of one image, and col2im."""

from .common cimport (
    CONVOLUTION, Axis, Planes, Shape, State, Tensor, Window, dims, expect_shape, idx, planes_of,
    reals, refuse_shape, shape_output, sliding, times, told, window_over,
)
from .convolution cimport unfold_image


cdef Window check_unfolding(
    State* state, const Tensor* input, Axis h, Axis w, idx nInputPlane, idx inputWidth,
    idx inputHeight, idx outputWidth, idx outputHeight, Shape* finput,
) noexcept nogil:
    """Also works out the shape of `finput`."""
    if input.ndim != 3:
        refuse_shape(state, input, "(I, H, W)")
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(state, &x, sliding(1), h, w, CONVOLUTION)
    told(state, "nInputPlane", nInputPlane, x.planes)
    told(state, "inputWidth", inputWidth, x.size[2])
    told(state, "inputHeight", inputHeight, x.size[1])
    told(state, "outputWidth", outputWidth, window.out[2])
    told(state, "outputHeight", outputHeight, window.out[1])
    finput[0] = dims(times(x.planes, window.taps), window.out_volume)
    return window


cdef void unfolded_copy(
    State* state, Tensor* finput, const Tensor* input, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx nInputPlane, idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Shape shape
    cdef Window window = check_unfolding(state, input, sliding(kH, dH, padH), sliding(kW, dW, padW),
                                         nInputPlane, inputWidth, inputHeight, outputWidth,
                                         outputHeight, &shape)
    shape_output(state, finput, shape)
    unfold_image(state, &window, shape.size[0] // window.taps, reals(input), reals(finput), False)


cdef void unfolded_acc(
    State* state, const Tensor* finput, Tensor* input, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx nInputPlane, idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Shape shape
    cdef Window window = check_unfolding(state, input, sliding(kH, dH, padH), sliding(kW, dW, padW),
                                         nInputPlane, inputWidth, inputHeight, outputWidth,
                                         outputHeight, &shape)
    expect_shape(state, finput, shape)
    unfold_image(state, &window, shape.size[0] // window.taps, reals(input), reals(finput), True)
