"""The shape checks of the 2-D convolutions."""


cdef Convolution check_convolution(
    State* state, const Planes* x, const Tensor* weight, Axis h, Axis w
) noexcept nogil:
    cdef Convolution convolution
    read_kernel(state, weight, 2, 4, "(O, I, kH, kW) or (O, I*kH*kW)", &h.kernel, &w.kernel)
    convolution.window = window_over(state, x, sliding(1), h, w, CONVOLUTION)
    convolution.batch, convolution.inputs, convolution.outputs = x.batch, x.planes, 1
    if state.status:
        return convolution
    convolution.outputs = weight.size[0]
    if weight.ndim == 2:
        expect_shape(state, weight, dims(weight.size[0], times(x.planes, convolution.window.taps)))
    elif weight.size[1] != x.planes:
        fail(state, THNN_VALUE_ERROR, "input has %lld planes, but %s expects %lld",
             x.planes, weight.name, weight.size[1])
    return convolution


cdef inline Shape output_shape(const Planes* x, const Convolution* convolution) noexcept nogil:
    return shape_like(x, convolution.outputs, convolution.window.out)


cdef void expect_kernels(State* state, const Tensor* weight) noexcept nogil:
    if weight.ndim != 4 or not weight.count:
        refuse_shape(state, weight, "(O, I, kH, kW)")
