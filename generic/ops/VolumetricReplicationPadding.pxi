"""VolumetricReplicationPadding: pads a volume with its edge voxels."""

from .common cimport State, Tensor, idx, planes_of
from .resample cimport REPLICATE

include "resampling.pxi"


cdef ResampleCall volumetric_padding(
    State* state, const Tensor* input, idx left, idx right, idx top, idx bottom, idx front, idx back
) noexcept nogil:
    cdef ResampleCall call = same_size(REPLICATE, planes_of(state, input, 3))
    pad_axis(state, &call, 2, "pleft", left, "pright", right)
    pad_axis(state, &call, 1, "ptop", top, "pbottom", bottom)
    pad_axis(state, &call, 0, "pfront", front, "pback", back)
    return call


cdef void VolumetricReplicationPadding_updateOutput(
    State* state, const Tensor* input, Tensor* output,
    idx pleft, idx pright, idx ptop, idx pbottom, idx pfront, idx pback,
) noexcept nogil:
    resample_forward(
        state, volumetric_padding(state, input, pleft, pright, ptop, pbottom, pfront, pback),
        input, output)


cdef void VolumetricReplicationPadding_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    idx pleft, idx pright, idx ptop, idx pbottom, idx pfront, idx pback,
) noexcept nogil:
    resample_backward(
        state, volumetric_padding(state, input, pleft, pright, ptop, pbottom, pfront, pback),
        gradOutput, gradInput)
