"""Pooling over one to three axes, and its inverse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..values import Operator, Type, Value
from ..views import Array, Shape
from .checks import Window, check_images


@dataclass(frozen=True)
class Pool(Operator):
    """`size` is the output's, so the last window may reach past the padding, as in ceil mode.

    A "mean" divides by the taps in the input, and a "padded mean" by those in the padding too. An
    "argmax" gives the position of the first maximum in its plane, counted in C order.
    """

    kind: Literal["max", "argmax", "sum", "mean", "padded mean"]
    windows: tuple[Window, ...]
    size: Shape

    def infer(self, x: Value) -> Type:
        check_images(x, len(self.windows))
        for window, length, outputs in zip(self.windows, x.shape[2:], self.size, strict=True):
            window.check()
            if min(length, outputs) < 1:
                raise ValueError(f"an axis of length {length} is too short for {window}")
        dtype = np.dtype(np.int64) if self.kind == "argmax" else x.dtype
        return Type(x.shape[:2] + self.size, dtype)

    def taps(self, shape: Shape) -> Iterator[tuple[Array, Array, Array]]:
        """Each tap's position in the plane, and whether it is in the input, or its padding too."""
        for tap in np.ndindex(*(window.kernel for window in self.windows)):
            position, inside, padded = np.int64(0), np.True_, np.True_
            for window, i, length, o in zip(
                self.windows, tap, shape[2:], np.indices(self.size, sparse=True), strict=True
            ):
                at = o * window.stride + i * window.dilation - window.pad
                position = position * length + at.clip(0, length - 1)
                inside = inside & (at >= 0) & (at < length)
                padded = padded & (at < length + window.pad_end)
            yield np.asarray(position), np.asarray(inside), np.asarray(padded)

    def evaluate(self, x: Array) -> Array:
        planes, shape = x.reshape(*x.shape[:2], -1), x.shape[:2] + self.size
        if self.kind in ("max", "argmax"):
            best = np.full(shape, -math.inf if x.dtype.kind == "f" else 0, x.dtype)
            where = np.full(shape, -1)
            for position, inside, _ in self.taps(x.shape):
                tap = planes[..., position]
                wins = inside & ((where < 0) | (~(tap <= best) & (best == best)))
                best, where = np.where(wins, tap, best), np.where(wins, position, where)
            return best if self.kind == "max" else where
        total, count = np.zeros(shape), np.zeros(self.size)
        for position, inside, padded in self.taps(x.shape):
            total += np.where(inside, planes[..., position], 0)
            count += inside if self.kind == "mean" else padded
        return total if self.kind == "sum" else total / count

    @property
    def name(self) -> str:
        return f"Pool {self.kind}"


@dataclass(frozen=True)
class Unpool(Operator):
    """Zeros, with each element of x at the position that `indices` gives along the last axis.

    The last of several elements with one index wins. An index out of range is an IndexError.
    """

    length: int

    def infer(self, x: Value, indices: Value) -> Type:
        if x.shape != indices.shape or indices.dtype.kind != "i" or not x.ndim or self.length < 0:
            raise ValueError(f"the indices have shape {indices.shape}, expected integers {x.shape}")
        return Type((*x.shape[:-1], self.length), x.dtype)

    def evaluate(self, x: Array, indices: Array) -> Array:
        if indices.size and not 0 <= indices.min() <= indices.max() < self.length:
            raise IndexError(f"an index of unpooling is outside 0 to {self.length - 1}")
        y = np.zeros((*x.shape[:-1], self.length), x.dtype)
        np.put_along_axis(y, indices, x, -1)
        return y
