"""Pooling over one to three axes, and its inverse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..merging import AxisMerge, keep_axes, merge_across
from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value
from ..views import Array, Fit, Shape, new_view
from .checks import check_images
from .rearranging import Reshape
from .reductions import Reduce
from .window import Window


@dataclass(frozen=True)
class Pool(Operator):
    """`size` is the output's, so the last window may reach past the padding, as in ceil mode.

    A "mean" divides by the taps in the input, and a "padded mean" by those in the padding too. An
    "argmax" gives the position of the first maximum in its plane, counted in C order, or as in
    THNN that of the last NaN.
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
                wins = inside & ((where < 0) | (tap > best) | (tap != tap))
                best, where = np.where(wins, tap, best), np.where(wins, position, where)
            return best if self.kind == "max" else where
        total, count = np.zeros(shape), np.zeros(self.size)
        for position, inside, padded in self.taps(x.shape):
            total += np.where(inside, planes[..., position], 0)
            count += inside if self.kind == "mean" else padded
        return total if self.kind == "sum" else total / count

    def always_meets(self, shape: Shape) -> bool:
        """Whether every window is sure to hold some of the input."""
        return all(
            w.pad < w.reach and (outputs - 1) * w.stride < w.pad + length and w.dilation <= length
            for w, length, outputs in zip(self.windows, shape[2:], self.size, strict=True)
        )

    def is_global(self, shape: Shape) -> bool:
        return math.prod(self.size) == 1 and all(
            (w.kernel, w.pad, w.dilation) == (length, 0, 1)
            for w, length in zip(self.windows, shape[2:], strict=True)
        )

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (x,) = node.inputs
        if not is_real(x.dtype) or max(map(max, self.windows)) >= 1 << 31:
            return False
        if self.kind.endswith("mean") and not self.always_meets(x.shape):
            return False  # The mean of nothing is NaN, where the engine gives 0.
        if self.kind != "argmax" and self.is_global(x.shape):
            kind = "mean" if self.kind == "padded mean" else self.kind
            return Reduce(kind, tuple(range(2, x.ndim))).schedule(scheduler, node)
        merge = keep_axes(scheduler.view(x))
        views = [merge.read(scheduler, x)]
        if self.kind == "argmax":  # The engine also writes the maxima.
            views += [new_view(node.shape, x.dtype, merge.order)]
        views += [merge.write(scheduler, node, Fit.DENSE if self.kind == "argmax" else Fit.IMAGES)]
        arrays = (view.stand_in() for view in views)
        plan = engine("pooling", x.dtype).KeptPooling(self.kind, self.windows, *arrays)
        scheduler.run(plan, *views)
        return True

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

    def check_range(self, indices: Array) -> None:
        if indices.size and not 0 <= indices.min() <= indices.max() < self.length:
            raise IndexError(f"an index of unpooling is outside 0 to {self.length - 1}")

    def can_trust(self, indices: Value) -> bool:
        """Whether the indices are positions that a pooling found in a plane that is no longer."""
        while isinstance(indices.operator, Reshape):
            (indices,) = indices.inputs
        if not isinstance(pool := indices.operator, Pool):
            return False
        shape = indices.inputs[0].shape
        return (
            pool.kind == "argmax"
            and pool.always_meets(shape)
            and math.prod(shape[2:]) <= self.length
        )

    def evaluate(self, x: Array, indices: Array) -> Array:
        self.check_range(indices)
        y = np.zeros((*x.shape[:-1], self.length), x.dtype)
        np.put_along_axis(y, indices, x, -1)
        return y

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        x, indices = node.inputs
        if not is_real(x.dtype) or indices.dtype != np.int64 or not x.size:
            return False
        # The engine's positions are the axis that is unpooled.
        (outer, along, inner), rows = merge_across(scheduler.view(x), (x.ndim - 1,))
        merge = AxisMerge((outer, inner, along), last=not rows)
        views = [merge.read(scheduler, value, Fit.DENSE) for value in (x, indices)]
        if not self.can_trust(indices):  # A native step cannot raise an error.
            scheduler.call(self.check_range, views[1], algorithm="check of the indices")
        views.append(merge.write(scheduler, node))
        plan = engine("pooling", x.dtype).KeptUnpooling(*(view.stand_in() for view in views))
        scheduler.run(plan, *views, algorithm="scatter")
        return True
