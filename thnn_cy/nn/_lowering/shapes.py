"""The rules for the layers that rearrange one array."""

from typing import Any

import numpy as np

from ...graph.operators.indexing import Pad, PadMode
from ...graph.operators.rearranging import Broadcast, Concatenate, Transpose
from ...graph.sizes import checking, same
from ...graph.values import Value
from .. import _resizing as resizing
from .. import _shapes as shapes
from .._arithmetic import GradientReversal, L1Penalty
from .._models import DepthExpand2x, ShaveImage, TotalVariation
from .._values import expect_rank
from .rules import cast, lowers, no_samples, reshape, sliced, squeezed


@lowers(GradientReversal, L1Penalty, TotalVariation)
def passing(_: Any, x: Value) -> Value:
    return x


@lowers(shapes.Contiguous)
def contiguous(_: Any, x: Value) -> Value:
    return reshape(x, *x.shape or (1,))


@lowers(shapes.View, shapes.Reshape, shapes.Squeeze, shapes.Unsqueeze)
def reshaping(layer: Any, x: Value) -> Value:
    return reshape(x, *layer._shape(x))


@lowers(shapes.Copy)
def copy(layer: Any, x: Value) -> Value:
    return cast(x, layer.outtype or x.dtype)


@lowers(shapes.Replicate)
def replicate(layer: Any, x: Value) -> Value:
    single, shape = (shapes.with_axis(x.shape, layer._axis(x), n) for n in (1, layer.nfeatures))
    return Broadcast(shape)(reshape(x, *single))


@lowers(shapes.Transpose)
def transpose(layer: Any, x: Value) -> Value:
    numbered = np.empty(tuple(range(x.ndim)))  # Each axis's length is its number.
    return Transpose(layer._swapped(numbered, layer.permutations).shape)(x)


@lowers(shapes.Select, shapes.Narrow)
def excerpt(layer: Any, x: Value) -> Value:
    with checking():
        *before, part = layer._subscript(x)
    axis = len(before)
    if isinstance(part, slice):
        return sliced(x, axis, part)
    with checking():
        if not -part - 1 < x.shape[axis] > part:
            raise IndexError(f"axis {axis} of {x.shape} has no index {part}")
    return squeezed(sliced(x, axis, slice(part, part + 1 or None)), axis)


@lowers(shapes.PixelShuffle)
def pixel_shuffle(layer: Any, x: Value) -> Value:
    expect_rank(x, 3, 4)
    r, (*batch, planes, height, width) = layer.upscaleFactor, x.shape
    blocks = reshape(x, *(batch or [1]), planes // (r * r), r, r, height, width)
    shuffled = Transpose((0, 1, 4, 2, 5, 3))(blocks)
    return reshape(shuffled, *batch, planes // (r * r), height * r, width * r)


@lowers(DepthExpand2x)
def depth_expansion(layer: Any, x: Value) -> Value:
    planes, (batch, _, height, width) = layer._planes(x), x.shape
    shuffled = Transpose((0, 3, 4, 1, 5, 2))(reshape(x, batch, 2, 2, planes, height, width))
    return reshape(shuffled, batch, planes, 2 * height, 2 * width)


@lowers(resizing.Padding)
def padding(layer: Any, x: Value) -> Value:
    with checking():
        (axis, at), count = layer._place(x), abs(layer.pad)

    def padded(part: Value, before: int, after: int) -> Value:
        widths = tuple((before, after) if i == axis else (0, 0) for i in range(x.ndim))
        return Pad(widths, fill=layer.value)(part)

    if same(at, 0):
        return padded(x, count, 0)
    front = padded(sliced(x, axis, slice(at)), 0, count)
    if same(at, x.shape[axis]):
        return front
    return Concatenate(axis)(front, sliced(x, axis, slice(at, None)))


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
    layer.updateOutput(no_samples(x.shape[-3:], x.dtype))  # It refuses to crop everything.
    if isinstance(layer, ShaveImage):
        return framed(x, [(-layer.size, -layer.size)] * 2)
    return framed(x, [(layer.pad_t, layer.pad_b), (layer.pad_l, layer.pad_r)])
