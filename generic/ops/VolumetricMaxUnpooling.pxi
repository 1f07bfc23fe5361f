"""VolumetricMaxUnpooling: puts each maximum back at its index."""

from .common cimport IDX_MAX, Planes, State, Tensor, idx, planes_of, told, within

include "pooling_calls.pxi"


cdef void check_unused_window(State* state, const idx* stride, const idx* pad) noexcept nogil:
    """THNN's signature has strides and paddings, although flat indices need neither."""
    cdef const char* letters = "TWH"
    cdef int i
    for i in range(3):
        within(state, "d", stride[i], 1, IDX_MAX, letters[i])
        within(state, "p", pad[i], 0, IDX_MAX, letters[i])


cdef void VolumetricMaxUnpooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* indices, idx oT, idx oW,
    idx oH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    within(state, "oT", oT, 1, IDX_MAX)
    within(state, "oW", oW, 1, IDX_MAX)
    within(state, "oH", oH, 1, IDX_MAX)
    check_unused_window(state, [dT, dW, dH], [pT, pW, pH])
    max_unpool(state, &x, [oT, oH, oW], input, output, indices)


cdef void VolumetricMaxUnpooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx oT, idx oW, idx oH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3), y = planes_of(state, gradOutput, 3)
    told(state, "oT", oT, y.size[0])
    told(state, "oW", oW, y.size[2])
    told(state, "oH", oH, y.size[1])
    check_unused_window(state, [dT, dW, dH], [pT, pW, pH])
    max_unpool_gradient(state, &x, &y.size[0], input, gradOutput, gradInput, indices)
