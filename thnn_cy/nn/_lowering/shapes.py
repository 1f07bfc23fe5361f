"""The rules for the layers that rearrange one array."""

from typing import Any

import numpy as np

from ...graph.operators.checks import with_length
from ...graph.operators.indexing import Pad, PadMode
from ...graph.operators.rearranging import Broadcast, Concatenate, Transpose
from ...graph.values import Value, constant
from .. import _resizing as resizing
from .. import _shapes as shapes
from .._arithmetic import GradientReversal, L1Penalty
from .._models import ShaveImage, TotalVariation
from .._values import Array, expect_rank
from .rules import cast, lowers, reshape, sliced, squeezed


def hollow(x: Value) -> Array:
    """An array of this shape whose elements take no memory, for a layer to reshape."""
    return np.empty(x.shape, [])


@lowers(GradientReversal, L1Penalty, TotalVariation)
@lowers(shapes.View, shapes.Reshape, shapes.Squeeze, shapes.Unsqueeze, shapes.Contiguous)
def reshaping(layer: Any, x: Value) -> Value:
    return reshape(x, *layer.updateOutput(hollow(x)).shape)


@lowers(shapes.Copy)
def copy(layer: Any, x: Value) -> Value:
    return cast(x, layer.outtype or x.dtype)


@lowers(shapes.Replicate)
def replicate(layer: Any, x: Value) -> Value:
    single = reshape(x, *np.expand_dims(hollow(x), layer._axis(x)).shape)
    return Broadcast(layer.updateOutput(hollow(x)).shape)(single)


@lowers(shapes.Transpose)
def transpose(layer: Any, x: Value) -> Value:
    numbered = np.empty(tuple(range(x.ndim)))  # Each axis's length is its number.
    return Transpose(layer._swapped(numbered, layer.permutations).shape)(x)


@lowers(shapes.Select, shapes.Narrow)
def excerpt(layer: Any, x: Value) -> Value:
    *before, part = layer._subscript(x)
    axis = len(before)
    if isinstance(part, slice):
        return sliced(x, axis, part)
    index = range(x.shape[axis])[part]
    return squeezed(sliced(x, axis, slice(index, index + 1)), axis)


@lowers(shapes.PixelShuffle)
def pixel_shuffle(layer: Any, x: Value) -> Value:
    expect_rank(x, 3, 4)
    r, (*batch, planes, height, width) = layer.upscaleFactor, x.shape
    blocks = reshape(x, *(batch or [1]), planes // (r * r), r, r, height, width)
    shuffled = Transpose((0, 1, 4, 2, 5, 3))(blocks)
    return reshape(shuffled, *batch, planes // (r * r), height * r, width * r)


@lowers(resizing.Padding)
def padding(layer: Any, x: Value) -> Value:
    (axis, at), count = layer._place(x), abs(layer.pad)
    if at in (0, x.shape[axis]):
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, count) if at else (count, 0)
        return Pad(tuple(widths), fill=layer.value)(x)
    filling = Broadcast(with_length(x.shape, axis, count))(constant(layer.value, x.dtype))
    return Concatenate(axis)(sliced(x, axis, slice(at)), filling, sliced(x, axis, slice(at, None)))


def framed(x: Value, margins: list[tuple[int, int]], mode: PadMode = "constant") -> Value:
    """Pads the last axes, and then crops them where a margin is negative."""
    margins = [(0, 0)] * (x.ndim - len(margins)) + margins
    widths = tuple((max(before, 0), max(after, 0)) for before, after in margins)
    if any(map(any, widths)):
        x = Pad(widths, mode)(x)
    for axis, (before, after) in enumerate(margins):
        x = sliced(x, axis, slice(max(-before, 0), after if after < 0 else None))
    return x


@lowers(resizing.SpatialZeroPadding, ShaveImage)
def zero_padding(layer: Any, x: Value) -> Value:
    expect_rank(x, 3, 4)
    layer.updateOutput(np.empty((0, *x.shape[-3:])))  # It refuses to crop everything.
    if isinstance(layer, ShaveImage):
        return framed(x, [(-layer.size, -layer.size)] * 2)
    return framed(x, [(layer.pad_t, layer.pad_b), (layer.pad_l, layer.pad_r)])
