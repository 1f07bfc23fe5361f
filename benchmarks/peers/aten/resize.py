"""Padding and upsampling."""

from functools import partial

import torch

from . import Passes, Values, aten, plain

# Quicker to call than aten's overloads, and without torch.nn.functional's checks.
nn = torch._C._nn
PADS = {
    4: ("pad_l", "pad_r", "pad_t", "pad_b"),
    5: ("pleft", "pright", "ptop", "pbottom", "pfront", "pback"),
}


def padding(name: str, a: Values) -> Passes:
    x = a["input"]
    pads = [a[side] for side in PADS[x.ndim]]
    return {
        "forward": plain(getattr(nn, name), x, pads),
        "input": plain(getattr(aten, f"{name}_backward").default, a["gradOutput"], x, pads),
    }


def upsampling(name: str, a: Values) -> Passes:
    x, g = a["input"], a["gradOutput"]
    corners = [a["align_corners"]] if "align_corners" in a else []
    backward = getattr(aten, f"{name}_backward").default
    return {
        "forward": plain(getattr(nn, name), x, g.shape[2:], *corners),
        "input": plain(backward, g, g.shape[2:], x.shape, *corners),
    }


OPERATORS = {
    "SpatialReflectionPadding": partial(padding, "reflection_pad2d"),
    "SpatialReplicationPadding": partial(padding, "replication_pad2d"),
    "VolumetricReplicationPadding": partial(padding, "replication_pad3d"),
    "SpatialUpSamplingNearest": partial(upsampling, "upsample_nearest2d"),
    "VolumetricUpSamplingNearest": partial(upsampling, "upsample_nearest3d"),
    "SpatialUpSamplingBilinear": partial(upsampling, "upsample_bilinear2d"),
    "VolumetricUpSamplingTrilinear": partial(upsampling, "upsample_trilinear3d"),
}
