"""Operators that pick elements by an index or by a rule for the border."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..copying import mover, plan_gather
from ..schedule import Scheduler
from ..values import Operator, Type, Value, constant
from ..views import Array, Fit, View, planar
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

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        """Indices that may be out of range are left to the definition, which raises the error."""
        (x, given), axis = node.inputs, self.axis
        length = x.shape[axis]
        if (
            not given.is_constant
            or not -length <= int(given.array.min()) <= given.array.max() < length
        ):
            return False
        indices, view = given.array.astype(np.int64) % length, scheduler.view(x)
        if (steps := even_steps(indices)) is not None:
            stride = view.strides[axis]
            strides = (
                *view.strides[:axis],
                *[n * stride for n in steps],
                *view.strides[axis + 1 :],
            )
            offset = view.offset + int(indices.flat[0]) * stride
            scheduler.alias(node, View(view.buffer, view.dtype, node.shape, strides, offset))
            return True
        if not mover(x.dtype):
            return False
        add_gather(scheduler, node, x, axis, constant(indices))
        return True


@dataclass(frozen=True)
class Lookup(Operator):
    """The rows of a table by int32 or int64 indices. Any index out of range takes the last row."""

    def infer(self, table: Value, indices: Value) -> Type:
        return Gather(0).infer(table, indices)

    def evaluate(self, table: Array, indices: Array) -> Array:
        return table[np.where((indices < 0) | (indices >= len(table)), -1, indices)]

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        table, indices = node.inputs
        if not mover(table.dtype):
            return False
        add_gather(scheduler, node, table, 0, indices)
        return True


def add_gather(scheduler: Scheduler, node: Value, x: Value, axis: int, indices: Value) -> None:
    """The result keeps the order of x."""
    order = scheduler.view(x).order
    place = order.index(axis)
    moved = [i + indices.ndim - 1 if i > axis else i for i in order]
    moved[place : place + 1] = range(axis, axis + indices.ndim)
    source, picks = scheduler.read(x, order), scheduler.read(indices, planar(indices.ndim))
    plan = plan_gather(source, order, axis, picks)
    scheduler.run(plan, source, picks, scheduler.write(node, tuple(moved)), algorithm="gather")


def even_steps(indices: Array) -> list[int] | None:
    """The constant step of the indices along each of their axes, if they have one."""
    steps = []
    for axis in range(indices.ndim):
        differences = np.diff(indices, axis=axis)
        steps.append(int(differences.flat[0]) if differences.size else 0)
        if (differences != steps[-1]).any():
            return None
    return steps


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

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        """Copies the interior, and then extends it along one axis after another."""
        (x,) = node.inputs
        if not mover(x.dtype):
            return False
        whole = scheduler.write(node, scheduler.view(x).order, Fit.ANY)
        inside = {
            axis: range(before, before + x.shape[axis])
            for axis, (before, after) in enumerate(self.widths)
            if before or after
        }
        scheduler.copy(scheduler.view(x), region(whole, inside))
        for axis in [axis for axis in reversed(whole.order) if axis in inside]:
            interior = inside.pop(axis)
            line, length = region(whole, inside), node.shape[axis]
            if self.mode == "constant":
                fill = scheduler.view(constant(np.full((), self.fill, x.dtype)))
                borders = range(interior.start), range(interior.stop, length)
                pairs = [(fill, line.sliced(axis, border)) for border in borders]
            else:
                pairs = [
                    (line.sliced(axis, source), line.sliced(axis, border))
                    for source, border in border_copies(self.mode, interior, length)
                ]
            for source, target in pairs:
                scheduler.copy(source.broadcast(target.shape), target)
        return True


def region(view: View, ranges: dict[int, range]) -> View:
    for axis, indices in ranges.items():
        view = view.sliced(axis, indices)
    return view


def border_copies(mode: PadMode, interior: range, length: int) -> Iterator[tuple[range, range]]:
    """The sources and targets that fill an axis outwards. A wide border doubles with each."""
    n = len(interior)
    for start, end, step in ((interior[0], -1, -1), (interior[-1], length, 1)):
        edge = start  # The outermost position that is filled.
        while missing := abs(end - edge) - 1:
            done = abs(edge - start)
            if mode == "edge" or n == 1:
                count, source = missing, range(edge, edge + 1)
            elif mode == "reflect":
                count = min(missing, done + n - 1)
                source = range(edge - step, edge - step * (count + 1), -step)
            else:
                count, first = min(missing, done + n), start - step * (n - 1)
                source = range(first, first + step * count, step)
            border = range(edge + step, edge + step * (count + 1), step)
            yield source[::step], border[::step]
            edge = border[-1]
