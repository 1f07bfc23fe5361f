"""SpatialReplicationPadding: pads an image with its edge pixels.

Its arguments are under [SpatialReplicationPadding] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State
from .resample cimport REPLICATE

include "resampling.pxi"


cdef void SpatialReplicationPadding(State* state, const SampleCall* call) noexcept nogil:
    pad_image(state, call, REPLICATE)
