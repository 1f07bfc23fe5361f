"""Operators that pick elements by an index or by a rule for the border."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..values import Operator, Type, Value
from ..views import Array
from .checks import check_axes

PadMode = Literal["constant", "reflect", "edge", "wrap"]


@dataclass(frozen=True)
class Gather(Operator):
    """`numpy.take`. A negative index counts from the end, and one out of range is an IndexError."""

    axis: int

    def infer(self, x: Value, indices: Value) -> Type:
        check_axes(x, [self.axis])
        if indices.dtype.kind not in "iu":
            raise TypeError(f"the indices have dtype {indices.dtype}, expected integers")
        return Type(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :], x.dtype)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)


@dataclass(frozen=True)
class Pad(Operator):
    """`numpy.pad`, with what comes before and after each axis."""

    widths: tuple[tuple[int, int], ...]
    mode: PadMode = "constant"
    fill: float = 0

    def infer(self, x: Value) -> Type:
        if len(self.widths) != x.ndim or any(min(pair) < 0 for pair in self.widths):
            raise ValueError(f"cannot pad an array of shape {x.shape} by {self.widths}")
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, self.widths, strict=True))
        if self.mode != "constant" and 0 in x.shape and 0 not in shape:
            raise ValueError(f"an array of shape {x.shape} has no elements to pad with")
        return Type(shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        if self.mode == "constant":
            return np.pad(x, self.widths, constant_values=self.fill) if x.ndim else x
        return np.pad(x, self.widths, self.mode) if x.ndim else x
