"""Settings that these layers have and that Torch7's classes would silently ignore.

A layer that uses one is saved under a class name of thnn_cy's own. Torch7 then refuses the file,
where it would otherwise give a different result.
"""

from collections.abc import Callable
from typing import Any


def is_grouped_or_dilated(layer: Any) -> bool:
    return layer.groups != 1 or any(getattr(layer, f"dilation{axis}", 1) != 1 for axis in "TWH")


# For each class, whether a layer uses such a setting.
IGNORED: dict[str, Callable[[Any], Any]] = {
    "nn.NarrowTable": lambda layer: layer.length < 0,
    "nn.SpatialConvolutionLocal": lambda layer: (layer.padEndW, layer.padEndH) != (None, None),
    "nn.SpatialFullConvolution": is_grouped_or_dilated,
    "nn.SpatialUpSamplingBilinear": lambda layer: not layer.align_corners,
    "nn.TemporalRowConvolution": lambda layer: layer.padW,
    "nn.VolumetricAveragePooling": lambda layer: (
        layer.ceil_mode or layer.padT or layer.padW or layer.padH
    ),
    "nn.VolumetricDropout": lambda layer: layer.stochastic_inference,
    "nn.VolumetricFullConvolution": is_grouped_or_dilated,
}


def own_name(name: str) -> str:
    return f"thnn_cy.{name.removeprefix('nn.')}"
