"""What the reshapes of channelwise.pxd have in common."""

from .channelwise cimport ChannelView
from .common cimport THNN_VALUE_ERROR, State, fail, is_channels_last, is_planar


cdef bint is_matrix(State* state, ChannelView* view) noexcept nogil:
    """Whether both arrays are channels-last. If they are not, both must be planar.

    Such a sample is a matrix with a row for each position. Where the rows of all the samples are
    evenly spaced, the view is changed to hold them as one sample.
    """
    if view.channels == 1 and not (is_planar(view.input) and is_planar(view.output)):
        view.input.channel = view.output.channel = 1
    if not (is_channels_last(view.input) and is_channels_last(view.output)):
        if view.positions > 1 and not (is_planar(view.input) and is_planar(view.output)):
            fail(state, THNN_VALUE_ERROR, "only one of input and output is channels-last")
        return False
    if view.positions == 1:
        view.input.position, view.output.position = view.input.sample, view.output.sample
    if (view.input.sample == view.positions * view.input.position
            and view.output.sample == view.positions * view.output.position):
        view.samples, view.positions = 1, view.samples * view.positions
    return True
