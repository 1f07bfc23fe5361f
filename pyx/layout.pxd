"""The layout descriptor that every engine takes. include/layout.h explains it."""

from .types cimport idx, times


cdef extern from "layout.h":
    ctypedef struct Layout:
        idx sample, channel, position


cdef inline Layout planar_layout(idx channels, idx volume) noexcept nogil:
    return Layout(sample=times(channels, volume), channel=volume, position=1)


cdef inline Layout channels_last_layout(idx channels, idx volume) noexcept nogil:
    return Layout(sample=times(channels, volume), channel=1, position=channels)


cdef inline bint is_planar(Layout layout) noexcept nogil:
    """An array with one channel or one position can be both planar and channels-last."""
    return layout.position == 1


cdef inline bint is_channels_last(Layout layout) noexcept nogil:
    return layout.channel == 1
