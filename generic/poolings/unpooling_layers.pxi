"""The unpoolings, which put each maximum back at its index."""


cdef void SpatialMaxUnpooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* indices, idx owidth,
    idx oheight,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    expect_length(state, "owidth", owidth)
    expect_length(state, "oheight", oheight)
    unpool(state, &x, [1, oheight, owidth], input, output, indices)


cdef void SpatialMaxUnpooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx owidth, idx oheight,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    told(state, "owidth", owidth, y.size[2])
    told(state, "oheight", oheight, y.size[1])
    unpool_gradient(state, &x, &y.size[0], input, gradOutput, gradInput, indices)


cdef void check_unused_window(State* state, const idx* stride, const idx* pad) noexcept nogil:
    """THNN's signature has strides and paddings, although flat indices need neither."""
    cdef const char* letters = "TWH"
    cdef int i
    for i in range(3):
        if stride[i] < 1:
            fail(state, THNN_VALUE_ERROR, "d%c is %lld, expected 1 or more", letters[i], stride[i])
        if pad[i] < 0:
            fail(state, THNN_VALUE_ERROR, "p%c is %lld, expected 0 or more", letters[i], pad[i])


cdef void VolumetricMaxUnpooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* indices, idx oT, idx oW,
    idx oH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    expect_length(state, "oT", oT)
    expect_length(state, "oW", oW)
    expect_length(state, "oH", oH)
    check_unused_window(state, [dT, dW, dH], [pT, pW, pH])
    unpool(state, &x, [oT, oH, oW], input, output, indices)


cdef void VolumetricMaxUnpooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx oT, idx oW, idx oH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3), y = planes_of(state, gradOutput, 3)
    told(state, "oT", oT, y.size[0])
    told(state, "oW", oW, y.size[2])
    told(state, "oH", oH, y.size[1])
    check_unused_window(state, [dT, dW, dH], [pT, pW, pH])
    unpool_gradient(state, &x, &y.size[0], input, gradOutput, gradInput, indices)
