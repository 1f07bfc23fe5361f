"""SpatialUpSamplingBilinear: interpolates an image to another size.

Its arguments are under [SpatialUpSamplingBilinear] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State

include "resampling.pxi"


cdef void SpatialUpSamplingBilinear(State* state, const SampleCall* call) noexcept nogil:
    interpolate(state, call, axes=2)
