"""SpatialUpSamplingNearest: repeats each pixel.

Its arguments are under [SpatialUpSamplingNearest] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State

include "resampling.pxi"


cdef void SpatialUpSamplingNearest(State* state, const SampleCall* call) noexcept nogil:
    upsample_nearest(state, call, axes=2)
