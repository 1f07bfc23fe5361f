"""How a convolution reads its input through nearest upsampling and then padding."""

from .common cimport idx


# What an input holds beyond its edges, as numpy.pad's "constant", "reflect" and "edge".
cdef enum Border:
    ZERO_BORDER, REFLECTED_BORDER, REPEATED_BORDER


cdef inline Border read_border(str mode) except *:
    cdef tuple modes = ("zeros", "reflect", "edge")
    if mode not in modes:
        raise ValueError(f"mode is {mode!r}, expected one of {modes}")
    return <Border>modes.index(mode)


cdef inline idx stored_index(idx position, idx size, Border border, idx upsampling) noexcept nogil:
    """Where along an axis the input has the value of this position, or -1 if that is a zero.

    The position and the size count the upsampled input.
    """
    cdef idx period = max(2 * size - 2, 1)
    if not 0 <= position < size:
        if border == ZERO_BORDER:
            return -1
        if border == REFLECTED_BORDER:
            position = max(position, -position) % period
            position = min(position, period - position)
        else:
            position = 0 if position < 0 else size - 1
    return position if upsampling == 1 else position // upsampling
