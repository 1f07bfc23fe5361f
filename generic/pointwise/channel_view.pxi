"""What the reshapes of channelwise.pxd have in common."""

from libc.math cimport fabs

from .channelwise cimport ChannelView
from .common cimport (
    THNN_VALUE_ERROR, Layout, State, fail, idx, is_channels_last, is_planar, real, scratch,
)


cdef bint is_matrix(State* state, ChannelView* view, Layout* residual=NULL) noexcept nogil:
    """Whether all the arrays are channels-last. If they are not, all must be planar.

    Such a sample is a matrix with a row for each position. Where the rows of all the samples are
    evenly spaced, the view is changed to hold them as one sample.
    """
    cdef Layout* layouts[3]
    cdef bint planar = True, last = True, even = True
    cdef int count = 3 if residual else 2, i
    layouts[0], layouts[1], layouts[2] = &view.input, &view.output, residual
    for i in range(count):
        planar &= is_planar(layouts[i][0])
        last &= is_channels_last(layouts[i][0])
    if not last and (planar or view.channels > 1):
        if view.positions > 1 and not planar:
            fail(state, THNN_VALUE_ERROR, "only some of the arrays are channels-last")
        return False
    for i in range(count):
        layouts[i].channel = 1
        if view.positions == 1:
            layouts[i].position = layouts[i].sample
        even &= layouts[i].sample == view.positions * layouts[i].position
    if even:
        view.samples, view.positions = 1, view.samples * view.positions
    return True


cdef inline bint is_tiny(double value) noexcept nogil:
    """Whether the products that a value was summed from may have lost digits to underflow."""
    return not fabs(value) > (1e-30 if sizeof(real) == 4 else 1e-290)


cdef const real* repeated(State* state, const real* values, idx count, idx copies) noexcept nogil:
    """So many copies of an array, one after another. NULL stays NULL."""
    cdef real* all = <real*>scratch(state, count * copies, sizeof(real)) if values else NULL
    cdef idx i
    for i in range(count * copies if all else 0):
        all[i] = values[i] if i < count else all[i - count]
    return all
