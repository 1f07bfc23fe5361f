"""The locally connected layer: a convolution in which every output position has its own filters.

It has one to three spatial axes. The weight is a contiguous (*positions, O, I, *kernel). A sample
uses each weight once, so packing would not pay: the weights are read where they lie, and are given
to a run like the other arrays. Those, and the bias (O, *positions), may have any Layout.

A thread owns a box of the array that a pass writes, and goes through it frame by frame, with the
frames of the input that it needs in a ring buffer. No sum's order depends on the boxes.
"""

from .common cimport Axis, Layout, Report, State, Window, Workspace, idx, real


cdef struct LocalLayer:
    Axis z, y, x  # frames, rows and columns. Each row of a 2-D image counts as a frame.
    idx inputs, outputs  # planes
    idx taps, filter  # the kernel's size, and that times `inputs`


cdef struct LocalLayouts:
    Layout input, output, bias


cdef enum LocalPass:
    LOCAL_FORWARD  # output = weight * input + bias
    LOCAL_BACKWARD  # the input's gradient
    LOCAL_ACCUMULATE  # adds `scale` times their gradients to `weight` and `bias`


# What the vector lanes hold.
cdef enum LocalAlgorithm:
    SAMPLES_IN_LANES, TAPS_IN_LANES, POSITIONS_IN_LANES, FASTEST_IN_LANES


cdef struct LocalPlan:
    const char* algorithm  # such as "samples in lanes"
    Workspace workspace


# An array stands for its gradient where a pass calls for that. LOCAL_BACKWARD takes no bias.
cdef struct LocalArrays:
    real* input
    real* output
    real* weight
    real* bias
    real scale


# The window comes from window_over, with any padding on each side and no dilation.
cdef LocalLayer* create_local(
    State* state, const Window* window, idx inputs, idx outputs
) noexcept nogil

# The weights fix the image's size, which leaves a `batch` above 0. Returns NULL on failure. An
# algorithm that does not suit the layer gives way to the fastest.
cdef LocalPlan* reshape_local(
    State* state, const LocalLayer* layer, idx batch, LocalLayouts layouts, LocalPass kind,
    LocalAlgorithm algorithm,
) noexcept nogil

cdef void run_local(
    const LocalPlan* plan, const LocalArrays* arrays, char* workspace, Report* report
) noexcept nogil
