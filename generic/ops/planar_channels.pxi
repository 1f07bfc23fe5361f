"""Runs a plan of channelwise.pxd on THNN's contiguous arrays."""

from .channelwise cimport ChannelView, ChannelwisePlan, run_channelwise
from .common cimport Layout, State, Tensor, idx, planar_layout, reals, take_workspace


cdef inline ChannelView planar_view(idx samples, idx channels, idx positions) noexcept nogil:
    cdef Layout layout = planar_layout(channels, positions)
    return ChannelView(samples, channels, positions, layout, layout)


cdef void run_on_tensors(
    State* state, const ChannelwisePlan* plan, const Tensor* x, const Tensor* g, Tensor* result
) noexcept nogil:
    cdef char* workspace = NULL
    if plan and plan.workspace.bytes:
        workspace = take_workspace(state, &plan.workspace)
    if not state.status:
        run_channelwise(plan, reals(x), reals(g), reals(result), workspace, &state.report)
