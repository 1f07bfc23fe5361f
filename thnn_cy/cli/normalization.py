"""Converts between a file's values and a network's, a strip at a time to save memory."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..graph.views import Array
from . import common

STRIP = 1 << 20  # About how many elements are converted at once.


def has_planes(array: Array, count: int, axis: int) -> bool:
    return array.ndim >= -axis and array.shape[axis] == count


def strips(array: Array, plane_axis: int) -> Iterator[Any]:
    """Indices that cut the array along its first long axis, and leave the planes together."""
    axes = [axis for axis in range(array.ndim) if axis != array.ndim + plane_axis]
    if array.size <= STRIP or not axes:
        yield ...
        return
    count = -(-array.size // STRIP)
    axis = next(
        (a for a in axes if array.shape[a] >= count), max(axes, key=array.shape.__getitem__)
    )
    step = max(array.shape[axis] // count, 1)
    for start in range(0, array.shape[axis], step):
        yield (slice(None),) * axis + (slice(start, start + step),)


class Normalization:
    """The network gets (value * scale - mean) / std, in its own order of planes."""

    def __init__(self, options: Namespace) -> None:
        if 0 in options.std + options.scale:
            raise ValueError("--scale and --std cannot be 0")
        self.options = options

    def terms(self, array: Array, axis: int) -> Iterator[Any]:
        """The scale, the mean and the std, shaped to broadcast over the planes on `axis`."""
        for name in "scale", "mean", "std":
            values = getattr(self.options, name)
            if len(values) == 1:
                yield values[0]
            elif has_planes(array, len(values), axis):
                yield np.expand_dims(values, tuple(range(1, -axis)))
            else:
                raise ValueError(f"--{name} has {len(values)} values for {common.outline(array)}")

    def reordered(self, array: Array, axis: int) -> Array:
        return np.flip(array, axis) if self.options.bgr and has_planes(array, 3, axis) else array

    def apply(self, array: Array, axis: int, dtype: np.dtype[Any], white: int | None) -> Array:
        """Pixels have a `white`, and are rounded for integers. Other values must fit exactly."""
        scale, mean, std = self.terms(array, axis)
        array, result = self.reordered(array, axis), np.empty(array.shape, dtype)
        for strip in strips(array, axis):
            try:
                with np.errstate(over="raise", invalid="ignore"):
                    values = (array[strip].astype(np.float64) / (white or 1) * scale - mean) / std
                    result[strip] = values = (
                        np.rint(values) if white and dtype.kind != "f" else values
                    )
            except FloatingPointError:
                raise ValueError(f"its values are too large for {dtype}") from None
            if dtype.kind != "f" and not np.array_equal(result[strip], values):
                raise ValueError(f"it has values that {dtype} cannot hold")
        return result

    def undo(self, planes: Array) -> Array:
        """The bytes of a picture, as (height, width, planes)."""
        scale, mean, std = self.terms(planes, -3)
        pixels = np.empty((*planes.shape[1:], len(planes)), np.uint8)
        target = self.reordered(np.moveaxis(pixels, -1, 0), -3)
        for strip in strips(planes, -3):
            target[strip] = np.rint(
                ((planes[strip].astype(np.float64) * std + mean) / scale).clip(0, 1) * 255
            )
        return pixels
