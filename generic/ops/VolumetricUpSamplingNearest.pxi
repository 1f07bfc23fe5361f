"""VolumetricUpSamplingNearest: repeats each voxel.

Its arguments are under [VolumetricUpSamplingNearest] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State

include "resampling.pxi"


cdef void VolumetricUpSamplingNearest(State* state, const SampleCall* call) noexcept nogil:
    upsample_nearest(state, call, axes=3)
