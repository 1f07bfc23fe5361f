"""Warps a picture as other libraries hand it over: (H, W, C), in bytes, with a flow or two maps."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ._core.bridge import as_array
from ._fork import import_module
from ._functions import SpatialGridSamplerBilinear_updateOutput

if TYPE_CHECKING:  # Importing it would slow the package's import.
    from numpy.typing import ArrayLike, NDArray

    Array = NDArray[Any]
    Field = ArrayLike | tuple[ArrayLike, ArrayLike]

PICTURE_TYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


@cache
def engine_for(dtype: np.dtype[Any]) -> tuple[Any, Array]:
    """The class of the plans for such pictures, and an empty grid of their positions' dtype."""
    real, package = (np.float64, "_double") if dtype == np.float64 else (np.float32, "_float")
    return import_module(f"thnn_cy.{package}.sampler").KeptWarp, np.empty((0, 1, 1, 2), real)


def dense(array: Array, dtype: np.dtype[Any]) -> Array:
    """np.require, which is slow to find that there is nothing to do."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):  # A position beyond the dtype's range is far outside anyway.
        return np.require(array, dtype, ["C", "A"])


def split_field(name: str, field: Any, dtype: np.dtype[Any]) -> tuple[Array, Array, int]:
    """The x and y of an (H, W, 2) array or of a pair of maps, and the step between elements."""
    is_pair = isinstance(field, (tuple, list))
    arrays = [as_array(each) for each in (field if is_pair else [field])]
    shapes = [array.shape for array in arrays]
    if any(array.dtype.kind not in "fiu" for array in arrays):
        found = " and ".join(array.dtype.name for array in arrays)
        raise TypeError(f"warp: {name} is {found}, expected real numbers")
    arrays = [dense(array, dtype) for array in arrays]
    if len(shapes) == 2 and shapes[0] == shapes[1] and len(shapes[0]) == 2:
        return arrays[0], arrays[1], 1
    if not is_pair and shapes[0][2:] == (2,):
        return arrays[0][..., 0], arrays[0][..., 1], 2
    raise ValueError(
        f"warp: {name} has shape {' and '.join(map(str, shapes))}, "
        "expected (H, W, 2) or a pair of (H, W) arrays"
    )


def warp(
    picture: ArrayLike,
    *,
    flow: Field | None = None,
    maps: Field | None = None,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    fill: float = 0,
) -> Array:
    """Samples an (H, W) or (H, W, C) picture of uint8, float32 or float64 at positions in pixels.

    Give either `maps`, the (x, y) that each pixel of the result is read from, or `flow`, which is
    added to the pixel's own (x, y). Each is an (oH, oW, 2) array or a pair of (oH, oW) arrays.
    The other options are SpatialGridSamplerBilinear's. The result has the picture's dtype, and
    bytes are rounded and clipped.
    """
    picture = as_array(picture)
    dtype = picture.dtype if picture.dtype.isnative else picture.dtype.newbyteorder("=")
    if dtype not in PICTURE_TYPES:
        raise TypeError(f"warp: picture is {dtype.name}, expected uint8, float32 or float64")
    if picture.ndim not in (2, 3) or not picture.size:
        raise ValueError(
            f"warp: picture has shape {picture.shape}, expected (H, W) or (H, W, C), not empty"
        )
    if (flow is None) == (maps is None):
        raise TypeError("warp: expected either flow or maps")
    plan_type, nothing = engine_for(dtype)
    name, field = ("maps", maps) if flow is None else ("flow", flow)
    x, y, step = split_field(name, field, nothing.dtype)

    options: dict[str, Any] = {"padding_mode": padding_mode, "align_corners": align_corners}
    options["fill"] = fill
    try:  # The function checks the options, even for an empty batch.
        SpatialGridSamplerBilinear_updateOutput(nothing, nothing, mode=mode, **options)
    except (TypeError, ValueError) as error:
        raise type(error)(f"warp:{str(error).partition(':')[2]}") from None
    if not 0 <= fill <= 255 and dtype == np.uint8:
        raise ValueError(f"warp: fill is {fill}, expected 0 to 255 for a picture of uint8")

    output = np.empty(x.shape + picture.shape[2:], dtype)
    if output.size:
        arrays = dense(picture, dtype), output, x, y
        options |= {"mode": mode.removeprefix("bi"), "in_pixels": True}
        plan_type(*arrays, step, flow is not None, options).run(*arrays)
    return output
