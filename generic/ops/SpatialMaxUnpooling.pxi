"""SpatialMaxUnpooling: puts each maximum back at its index."""

from .common cimport IDX_MAX, Planes, State, Tensor, idx, planes_of, told, within

include "pooling_calls.pxi"


cdef void SpatialMaxUnpooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* indices, idx owidth,
    idx oheight,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    within(state, "owidth", owidth, 1, IDX_MAX)
    within(state, "oheight", oheight, 1, IDX_MAX)
    max_unpool(state, &x, [1, oheight, owidth], input, output, indices)


cdef void SpatialMaxUnpooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx owidth, idx oheight,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    told(state, "owidth", owidth, y.size[2])
    told(state, "oheight", oheight, y.size[1])
    max_unpool_gradient(state, &x, &y.size[0], input, gradOutput, gradInput, indices)
