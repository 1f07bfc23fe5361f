"""SpatialReflectionPadding: pads an image with its mirror image.

Its arguments are under [SpatialReflectionPadding] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State
from .resample cimport REFLECT

include "resampling.pxi"


cdef void SpatialReflectionPadding(State* state, const SampleCall* call) noexcept nogil:
    pad_image(state, call, REFLECT)
