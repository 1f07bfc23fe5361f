"""Padding and upsampling."""

from typing import Any

from thnn_cy._workloads.case import Case, describe

from . import Shape, case

PADS = {
    4: ("pad_l", "pad_r", "pad_t", "pad_b"),
    5: ("pleft", "pright", "ptop", "pbottom", "pfront", "pback"),
}


def padding(operator: str, shape: Shape, pad: int) -> Case:
    pads: dict[str, Any] = dict.fromkeys(PADS[len(shape)], pad)
    return case(operator, shape, f"p{pad}", **pads)


def nearest(operator: str, shape: Shape, scale: int) -> Case:
    return case(operator, shape, f"by {scale}", scale_factor=scale)


def linear(operator: str, shape: Shape, output: Shape, align_corners: bool = True) -> Case:
    sizes: dict[str, Any] = {"align_corners": align_corners}
    for side, n, m in zip(("Width", "Height", "Depth"), shape[::-1], output[::-1], strict=False):
        sizes |= {f"input{side}": n, f"output{side}": m}
    return case(operator, shape, f"to {describe(output)}", **sizes)


PADDED_IMAGES = [((2, 8, 16, 16), 2), ((4, 64, 56, 56), 1), ((4, 32, 256, 256), 3)]
CASES = [
    *(padding("SpatialReflectionPadding", *each) for each in PADDED_IMAGES),
    *(padding("SpatialReplicationPadding", *each) for each in PADDED_IMAGES),
    padding("VolumetricReplicationPadding", (1, 4, 8, 12, 12), 1),
    padding("VolumetricReplicationPadding", (2, 16, 16, 32, 32), 2),
    padding("VolumetricReplicationPadding", (1, 16, 64, 96, 96), 1),
    nearest("SpatialUpSamplingNearest", (2, 16, 7, 7), 2),
    nearest("SpatialUpSamplingNearest", (4, 32, 28, 28), 3),
    nearest("SpatialUpSamplingNearest", (4, 64, 96, 96), 2),
    nearest("VolumetricUpSamplingNearest", (1, 4, 4, 8, 8), 2),
    nearest("VolumetricUpSamplingNearest", (2, 8, 8, 14, 14), 4),
    nearest("VolumetricUpSamplingNearest", (1, 16, 32, 48, 48), 2),
    linear("SpatialUpSamplingBilinear", (2, 16, 7, 7), (14, 14)),
    linear("SpatialUpSamplingBilinear", (4, 21, 33, 33), (129, 129)),
    linear("SpatialUpSamplingBilinear", (4, 64, 96, 96), (192, 192), align_corners=False),
    linear("SpatialUpSamplingBilinear", (4, 3, 480, 640), (224, 224), align_corners=False),
    linear("VolumetricUpSamplingTrilinear", (1, 4, 4, 8, 8), (8, 16, 16)),
    linear("VolumetricUpSamplingTrilinear", (2, 8, 8, 20, 20), (20, 50, 50)),
    linear("VolumetricUpSamplingTrilinear", (1, 16, 32, 48, 48), (64, 96, 96), align_corners=False),
]
