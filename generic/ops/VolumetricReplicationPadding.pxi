"""VolumetricReplicationPadding: pads a volume with its edge voxels.

Its arguments are under [VolumetricReplicationPadding] in pyx/signatures.toml.
"""

from .calls cimport SampleCall
from .common cimport State, planes_of
from .resample cimport REPLICATE

include "resampling.pxi"


cdef void VolumetricReplicationPadding(State* state, const SampleCall* call) noexcept nogil:
    cdef ResampleLayer layer = same_size(REPLICATE, planes_of(state, call.input, 3))
    pad_axis(state, &layer, 2, "pleft", call.pleft, "pright", call.pright)
    pad_axis(state, &layer, 1, "ptop", call.ptop, "pbottom", call.pbottom)
    pad_axis(state, &layer, 0, "pfront", call.pfront, "pback", call.pback)
    resample(state, call, &layer)
