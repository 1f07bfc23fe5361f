"""Operators that sum or compare along axes. A reduced axis stays, with length 1."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..schedule import Scheduler
from ..values import Operator, Type, Value, replaced
from ..views import Array
from .channelwise import run_across, widened
from .checks import check_axes, float_dtype


@dataclass(frozen=True)
class Reduce(Operator):
    """With no elements, a maximum is the dtype's least value and a minimum its greatest."""

    kind: Literal["sum", "mean", "max", "min", "prod"]
    axes: tuple[int, ...]
    squares: bool = False  # A sum or a mean may be that of the squares. Only a pass sets this.

    def infer(self, x: Value) -> Type:
        check_axes(x, self.axes)
        return Type(tuple(1 if i in self.axes else n for i, n in enumerate(x.shape)), x.dtype)

    def evaluate(self, x: Array) -> Array:
        x = np.square(widened(x)) if self.squares else x
        options: dict[str, Any] = {"axis": self.axes, "keepdims": True}
        if self.kind in ("max", "min"):
            ends: tuple[Any, Any] = -math.inf, math.inf
            if x.dtype.kind != "f":
                ends = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            options["initial"] = ends[self.kind == "min"]
        elif x.dtype.kind == "f":
            options["dtype"] = np.float64
        result: Array = getattr(x, "sum" if self.kind == "mean" else self.kind)(**options)
        return result / math.prod(x.shape[i] for i in self.axes) if self.kind == "mean" else result

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        if self.kind == "prod":
            return False
        return run_across(scheduler, node, self.axes, "KeptReduction", self.kind, self.squares)

    @property
    def name(self) -> str:
        return f"Reduce {self.kind}" + " of squares" * self.squares


@dataclass(frozen=True)
class ArgMax(Operator):
    """The position of the first maximum."""

    axis: int

    def infer(self, x: Value) -> Type:
        check_axes(x, [self.axis])
        if not x.shape[self.axis]:
            raise ValueError(f"axis {self.axis} of {x.shape} has no maximum")
        return Type(replaced(x.shape, self.axis, 1), np.dtype(np.int64))

    def evaluate(self, x: Array) -> Array:
        return x.argmax(self.axis, keepdims=True)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        if node.inputs[0].shape[self.axis] > 1 << 24:  # The engine holds a position in a float.
            return False
        return run_across(scheduler, node, (self.axis,), "KeptReduction", "argmax")


@dataclass(frozen=True)
class Softmax(Operator):
    axis: int
    logarithm: bool = False

    def infer(self, x: Value) -> Type:
        check_axes(x, [self.axis])
        return Type(x.shape, float_dtype(x))

    def evaluate(self, x: Array) -> Array:
        shifted = widened(x) - x.max(self.axis, keepdims=True)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return shifted - np.log(total) if self.logarithm else np.exp(shifted) / total

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        return run_across(scheduler, node, (self.axis,), "KeptSoftmax", self.logarithm)
