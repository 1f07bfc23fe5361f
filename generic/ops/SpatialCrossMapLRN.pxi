"""SpatialCrossMapLRN: local response normalisation across the channels.

Its arguments are under [SpatialCrossMapLRN] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .channelwise cimport ChannelView, reshape_lrn
from .common cimport IDX_MAX, Planes, State, expect_like, planes_of, shape_output_as, within

include "planar_channels.pxi"


cdef void SpatialCrossMapLRN(State* state, const PointwiseCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2)
    within(state, "size", call.size, 1, IDX_MAX)
    expect_like(state, call.gradOutput, call.input)
    shape_output_as(state, call.gradInput or call.output, call.input)
    cdef ChannelView view = planar_view(x.batch, x.planes, x.volume)
    if not state.status and x.batch:
        run_planar(state, call, reshape_lrn(state, view, call.gradInput != NULL, call.size,
                                            call.alpha, call.beta, call.k), call.input)
