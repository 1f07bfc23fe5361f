"""VolumetricAveragePooling: the mean of each window.

Its arguments are under [VolumetricAveragePooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport THNN_VALUE_ERROR, Planes, State, Window, fail, planes_of

include "pooling_calls.pxi"


cdef void VolumetricAveragePooling(State* state, const PoolCall* call) noexcept nogil:
    """A window may be no longer than the input, whatever the padding."""
    cdef Planes x = planes_of(state, call.input, 3)
    cdef Window window = sliding_window(state, call, &x)
    cdef const char* letters = "THW"
    cdef int i
    for i in range(3):
        if window.axis[i].kernel > x.size[i]:
            fail(state, THNN_VALUE_ERROR, "k%c is %lld, expected at most input's length %lld",
                 letters[i], window.axis[i].kernel, x.size[i])
    average_pooling(state, call, &x, window)
