"""SpatialGridSamplerBilinear: an image's values between its pixels, at the points of a grid.

Its arguments are under [SpatialGridSamplerBilinear] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State

include "grid_sampling.pxi"


cdef void SpatialGridSamplerBilinear(State* state, const SampleCall* call) noexcept nogil:
    grid_sampling(state, call, 2)
