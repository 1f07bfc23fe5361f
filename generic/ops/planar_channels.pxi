"""Runs a plan of channelwise.pxd on THNN's contiguous arrays."""

from .calls cimport PointwiseCall
from .channelwise cimport ChannelView, ChannelwisePlan, run_channelwise
from .common cimport Layout, State, Tensor, idx, planar_layout, reals, take_workspace


cdef inline ChannelView planar_view(idx samples, idx channels, idx positions) noexcept nogil:
    cdef Layout layout = planar_layout(channels, positions)
    return ChannelView(samples, channels, positions, layout, layout)


cdef void run_planar(
    State* state, const PointwiseCall* call, const ChannelwisePlan* plan, const Tensor* x
) noexcept nogil:
    """Computes the output, or gradInput, from x."""
    cdef char* workspace = NULL
    if plan and plan.workspace.bytes:
        workspace = take_workspace(state, &plan.workspace)
    if not state.status:
        run_channelwise(plan, reals(x), reals(call.gradOutput),
                        reals(call.gradInput or call.output), workspace, &state.report)
