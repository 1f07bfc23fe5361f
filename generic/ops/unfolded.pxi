"""unfolded_copy and unfolded_acc: im2col of one image, and col2im.

Its arguments are under [unfolded] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport (
    CONVOLUTION, Planes, Shape, State, Window, dims, expect_shape, planes_of, reals, refuse_shape,
    shape_output, sliding, times, told, window_over,
)
from .convolution cimport unfold_image


cdef void unfold(State* state, const ConvCall* call, bint add) noexcept nogil:
    if call.input.ndim != 3:
        refuse_shape(state, call.input, "(I, H, W)")
    cdef Planes x = planes_of(state, call.input, 2)
    cdef Window window = window_over(state, &x, sliding(1), sliding(call.kH, call.dH, call.padH),
                                     sliding(call.kW, call.dW, call.padW), CONVOLUTION)
    told(state, "nInputPlane", call.nInputPlane, x.planes)
    told(state, "inputWidth", call.inputWidth, x.size[2])
    told(state, "inputHeight", call.inputHeight, x.size[1])
    told(state, "outputWidth", call.outputWidth, window.out[2])
    told(state, "outputHeight", call.outputHeight, window.out[1])
    cdef Shape shape = dims(times(x.planes, window.taps), window.out_volume)
    if add:
        expect_shape(state, call.finput, shape)
    else:
        shape_output(state, call.finput, shape)
    unfold_image(state, &window, x.planes, reals(call.input), reals(call.finput), add)


cdef void unfolded_copy(State* state, const ConvCall* call) noexcept nogil:
    unfold(state, call, add=False)


cdef void unfolded_acc(State* state, const ConvCall* call) noexcept nogil:
    unfold(state, call, add=True)
