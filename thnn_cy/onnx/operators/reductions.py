"""Sums, extremes and norms along axes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.operators.elementwise import apply
from ...graph.operators.reductions import ArgMax, Reduce
from ...graph.values import Value
from .common import axes_of, axis_of, converted, reshaped, sliced
from .registry import Flag, Ints, operator


def reduced(kind: Any, x: Value, axes: Ints) -> Value:
    return Reduce(kind, axes)(x) if axes else x


def sum_of_squares(x: Value, axes: Ints) -> Value:
    return reduced("sum", apply("multiply", x, x), axes)


def l2_norm(x: Value, axes: Ints) -> Value:
    real = x if x.dtype.kind == "f" else converted(x, np.dtype(np.float64))
    return converted(apply("sqrt", sum_of_squares(real, axes)), x.dtype)


REDUCTIONS: dict[str, Callable[[Value, Ints], Value]] = {
    "ReduceL1": lambda x, axes: reduced("sum", apply("absolute", x), axes),
    "ReduceL2": l2_norm,
    "ReduceMax": functools.partial(reduced, "max"),
    "ReduceMean": functools.partial(reduced, "mean"),
    "ReduceMin": functools.partial(reduced, "min"),
    "ReduceProd": functools.partial(reduced, "prod"),
    "ReduceSum": functools.partial(reduced, "sum"),
    "ReduceSumSquare": sum_of_squares,
}


def without(y: Value, axes: Ints) -> Value:
    return reshaped(y, *(n for axis, n in enumerate(y.shape) if axis not in axes))


def reduction(
    name: str, x: Value, /, axes: Ints = (), *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
) -> Value:
    axes = tuple(sorted(axes_of(axes if axes or noop_with_empty_axes else range(x.ndim), x.ndim)))
    y = REDUCTIONS[name](x, axes)
    return y if keepdims else without(y, axes)


for name in REDUCTIONS:
    operator(name)(functools.partial(reduction, name))


@operator("ArgMax")
def arg_max(
    x: Value, /, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Value:
    axis = axis_of(axis, x.ndim)
    if select_last_index:
        y = apply("subtract", x.shape[axis] - 1, ArgMax(axis)(sliced(x, axis, None, None, -1)))
    else:
        y = ArgMax(axis)(x)
    return y if keepdims else without(y, (axis,))
