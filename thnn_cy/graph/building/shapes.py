"""Selecting, reordering and converting elements. No node is made where there is nothing to do."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..operators.elementwise import Cast
from ..operators.indexing import Pad, PadMode
from ..operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from ..values import Value
from ..views import Shape


def axis_of(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"an array with {ndim} axes has no axis {axis}")
    return axis % ndim


def axes_of(axes: Iterable[int], ndim: int) -> tuple[int, ...]:
    counted = tuple(axis_of(axis, ndim) for axis in axes)
    if len(set(counted)) < len(counted):
        raise ValueError(f"the axes {counted} name one twice")
    return counted


def check_shape(name: str, x: Value, expected: Shape) -> None:
    if x.shape != expected:
        raise ValueError(f"{name} has shape {x.shape}, expected {expected}")


def reshaped(x: Value, *shape: int) -> Value:
    return x if shape == x.shape else Reshape(shape)(x)


def transposed(x: Value, *axes: int) -> Value:
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def sliced(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    indices = range(x.shape[axis])[start:stop:step]
    return x if indices == range(x.shape[axis]) else Slice(axis, indices)(x)


def broadcast(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else Broadcast(shape)(x)


def joined(parts: list[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else Concatenate(axis)(*parts)


def converted(x: Value, dtype: np.dtype[Any]) -> Value:
    return x if dtype == x.dtype else Cast(dtype)(x)


def tiled(x: Value, repeats: Sequence[int]) -> Value:
    """Each axis that repeats gets a new one before it, along which it is broadcast."""
    pairs = list(zip(repeats, x.shape, strict=True))
    if set(repeats) <= {1}:
        return x
    y = reshaped(x, *(length for _, n in pairs for length in (1, n)))
    y = broadcast(y, tuple(itertools.chain(*pairs)))
    return reshaped(y, *(times * n for times, n in pairs))


def padded(x: Value, margins: Iterable[tuple[int, int, int]], mode: PadMode, value: float) -> Value:
    """A margin is an axis, and what comes before and after it. A negative one crops, first."""
    widths = [(0, 0)] * x.ndim
    for axis, before, after in margins:
        start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
        length = x.shape[axis] + before + after
        if length < 0:
            pads = before, after
            raise ValueError(f"the pads {pads} crop more than axis {axis} of {x.shape} has")
        widths[axis] = (max(before, 0), max(after, 0)) if start < stop else (length, 0)
        x = sliced(x, axis, start, max(start, stop))
    with np.errstate(all="ignore"):
        fill = np.array(value).astype(x.dtype).item()
    return Pad(tuple(widths), mode, fill)(x) if any(map(any, widths)) else x


def blocks_from_channels(x: Value, b: int, channel_first: bool) -> Value:
    """Enlarges images b times. The input's channels count (c, b, b), or else (b, b, c)."""
    n, channels, h, w = x.shape
    c = channels // b**2
    if channel_first:
        y = transposed(reshaped(x, n, c, b, b, h, w), 0, 1, 4, 2, 5, 3)
    else:
        y = transposed(reshaped(x, n, b, b, c, h, w), 0, 3, 4, 1, 5, 2)
    return reshaped(y, n, c, h * b, w * b)


def channels_from_blocks(x: Value, b: int, channel_first: bool) -> Value:
    """The inverse of `blocks_from_channels`."""
    n, c, h, w = x.shape
    axes = (0, 1, 3, 5, 2, 4) if channel_first else (0, 3, 5, 1, 2, 4)
    y = transposed(reshaped(x, n, c, h // b, b, w // b, b), *axes)
    return reshaped(y, n, c * b * b, h // b, w // b)
