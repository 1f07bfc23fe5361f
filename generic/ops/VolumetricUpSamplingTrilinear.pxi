"""VolumetricUpSamplingTrilinear: interpolates a volume to another size.

Its arguments are under [VolumetricUpSamplingTrilinear] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State

include "resampling.pxi"


cdef void VolumetricUpSamplingTrilinear(State* state, const SampleCall* call) noexcept nogil:
    interpolate(state, call, axes=3)
