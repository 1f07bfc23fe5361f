"""Operators that find elements by their indices or their rank, and running sums.

They take little of a network's time, so they run by their NumPy definitions. A negative index
counts from the end, and one out of range is an IndexError.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...graph.building.shapes import axis_of, check_shape, converted, reshaped, sliced
from ...graph.operators.channelwise import widened
from ...graph.operators.checks import broadcast_shape
from ...graph.operators.elementwise import apply
from ...graph.values import Operator, Type, Value, allow_constant, constant
from ...graph.views import Array, Shape
from .common import check_rank, scalar
from .reductions import descending
from .registry import Flag, operator

INT64 = np.dtype(np.int64)
Reduction = Literal["none", "add", "mul", "max", "min"]
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def indexed_shape(x: Value, indices: tuple[Value, ...]) -> Shape:
    """That of `x[indices]`."""
    if not 1 <= len(indices) <= x.ndim:
        raise ValueError(f"an array of shape {x.shape} cannot take {len(indices)} indices")
    for each in indices:
        if each.dtype.kind != "i":
            raise TypeError(f"the indices have dtype {each.dtype}, expected signed integers")
    return broadcast_shape(*(each.shape for each in indices)) + x.shape[len(indices) :]


@dataclass(frozen=True)
class Index(Operator):
    """`x[indices]`, with an array of indices for each of the first axes."""

    def infer(self, x: Value, *indices: Value) -> Type:
        return Type(indexed_shape(x, indices), x.dtype)

    def evaluate(self, x: Array, *indices: Array) -> Array:
        return x[indices]


@dataclass(frozen=True)
class Scatter(Operator):
    """A copy of x, in which the updates replace `x[indices]` or are combined with it."""

    reduction: Reduction

    def infer(self, x: Value, updates: Value, *indices: Value) -> Type:
        check_shape("updates", updates, indexed_shape(x, indices))
        if updates.dtype != x.dtype:
            raise TypeError(f"the updates have dtype {updates.dtype}, expected {x.dtype}")
        return Type(x.shape, x.dtype)

    def evaluate(self, x: Array, updates: Array, *indices: Array) -> Array:
        y = x.copy()
        if self.reduction == "none":
            y[indices] = updates
        else:
            UFUNCS[self.reduction].at(y, indices, updates)
        return y


@dataclass(frozen=True)
class ArgSort(Operator):
    """Equal elements keep their order."""

    axis: int

    def infer(self, x: Value) -> Type:
        return Type(x.shape, INT64)

    def evaluate(self, x: Array) -> Array:
        return x.argsort(self.axis, kind="stable")


@dataclass(frozen=True)
class CumSum(Operator):
    """An exclusive sum stops before each element."""

    axis: int
    exclusive: Flag

    def infer(self, x: Value) -> Type:
        return Type(x.shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        if self.exclusive:
            x = np.roll(x, 1, self.axis)
            x.swapaxes(0, self.axis)[0] = 0
        return widened(x).cumsum(self.axis)


def positions(shape: Shape, axis: int) -> Value:
    """The indices along one axis, shaped to broadcast against the others."""
    allow_constant((shape[axis],), INT64)
    counted = np.arange(shape[axis], dtype=INT64)
    return constant(counted.reshape(-1, *(1,) * (len(shape) - 1 - axis)))


def along_axis(x: Value, indices: Value, axis: int) -> list[Value]:
    """An index for each axis of x. Those of the other axes are the element's own position."""
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices have shape {indices.shape}, expected {x.ndim} axes")
    axis = axis_of(axis, x.ndim)
    return [indices if i == axis else positions(indices.shape, i) for i in range(x.ndim)]


def coordinates(x: Value, indices: Value) -> list[Value]:
    """The last axis of the indices holds one for each of the first axes of x."""
    check_rank(indices, 1)
    *shape, count = indices.shape
    if not 1 <= count <= x.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not fit an array of shape {x.shape}")
    return [reshaped(sliced(indices, len(shape), i, i + 1), *shape) for i in range(count)]


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    return Index()(x, *along_axis(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < indices.ndim or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"{x.shape} and {indices.shape} do not share {batch_dims} batch axes")
    batch = [positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return Index()(x, *batch, *coordinates(x, indices))


@operator("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, /, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return Scatter(reduction)(x, updates, *along_axis(x, indices, axis))


@operator("ScatterND")
def scatter_nd(
    x: Value, indices: Value, updates: Value, /, *, reduction: Reduction = "none"
) -> Value:
    return Scatter(reduction)(x, updates, *coordinates(x, indices))


@operator("TopK", most_outputs=2)
def top_k(
    x: Value, /, k: Array | int, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Value, Value]:
    axis, count = axis_of(axis, x.ndim), scalar("k", np.asarray(k))
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"cannot take {count} elements from axis {axis} of {x.shape}")
    indices = sliced(ArgSort(axis)(descending(x) if largest else x), axis, 0, count)
    return gather_elements(x, indices, axis=axis), indices


@operator("CumSum")
def cumulative_sum(x: Value, axis: Array, /, *, exclusive: Flag = 0, reverse: Flag = 0) -> Value:
    along, step = axis_of(scalar("axis", axis), x.ndim), -1 if reverse else 1
    y = CumSum(along, exclusive)(sliced(x, along, None, None, step))
    return sliced(y, along, None, None, step)


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, /, *, upper: Flag = 1) -> Value:
    check_rank(x, 2)
    diagonal = apply("subtract", positions(x.shape[-2:], 1), positions(x.shape[-2:], 0))
    edge = 0 if k is None else reshaped(k)
    kept = apply("less_equal", edge, diagonal) if upper else apply("less_equal", diagonal, edge)
    return apply("where", kept, x, 0)


@operator("OneHot")
def one_hot(indices: Value, depth: Array, values: Value, /, *, axis: int = -1) -> Value:
    """An index that is out of range switches nothing on."""
    check_shape("values", values, (2,))
    axis, classes = axis_of(axis, indices.ndim + 1), scalar("depth", depth)
    if not 1 <= classes < np.inf:
        raise ValueError(f"depth is {classes}, expected 1 or more")
    before, count, after = indices.shape[:axis], int(classes), indices.shape[axis:]
    indices = reshaped(converted(indices, INT64), *before, 1, *after)
    indices = apply("where", apply("less", indices, 0), apply("add", indices, count), indices)
    is_on = apply("equal", indices, positions((count, *after), 0))
    return apply("where", is_on, sliced(values, 0, 1, 2), sliced(values, 0, 0, 1))
