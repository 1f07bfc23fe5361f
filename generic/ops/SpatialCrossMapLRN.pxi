"""SpatialCrossMapLRN: local response normalisation across the channels."""

from .channelwise cimport ChannelView, reshape_lrn
from .common cimport (
    IDX_MAX, Planes, State, Tensor, expect_like, idx, planes_of, shape_output_as, within,
)

include "planar_channels.pxi"


cdef void cross_map_layer(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* result, idx size,
    double alpha, double beta, double k,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    within(state, "size", size, 1, IDX_MAX)
    expect_like(state, gradOutput, input)
    shape_output_as(state, result, input)
    cdef ChannelView view = planar_view(x.batch, x.planes, x.volume)
    if not state.status and x.batch:
        run_on_tensors(state, reshape_lrn(state, view, gradOutput != NULL, size, alpha, beta, k),
                       input, gradOutput, result)


cdef void SpatialCrossMapLRN_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx size, double alpha, double beta,
    double k,
) noexcept nogil:
    cross_map_layer(state, input, NULL, output, size, alpha, beta, k)


cdef void SpatialCrossMapLRN_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx size,
    double alpha, double beta, double k,
) noexcept nogil:
    cross_map_layer(state, input, gradOutput, gradInput, size, alpha, beta, k)
