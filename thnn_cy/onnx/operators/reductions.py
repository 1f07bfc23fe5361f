"""Sums, extremes and norms along axes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.building.shapes import axes_of, axis_of, converted, reshaped, sliced
from ...graph.operators.checks import float_dtype
from ...graph.operators.elementwise import apply, clip
from ...graph.operators.reductions import ArgMax, Reduce
from ...graph.values import Value
from .registry import Flag, Ints, operator


def reduced(kind: Any, x: Value, axes: Ints) -> Value:
    return Reduce(kind, axes)(x) if axes else x


def sum_of_squares(x: Value, axes: Ints) -> Value:
    return reduced("sum", apply("multiply", x, x), axes)


def l2_norm(x: Value, axes: Ints) -> Value:
    real = x if x.dtype.kind == "f" else converted(x, np.dtype(np.float64))
    return converted(apply("sqrt", sum_of_squares(real, axes)), x.dtype)


def log_sum(x: Value, axes: Ints) -> Value:
    float_dtype(x)
    return apply("log", reduced("sum", x, axes))


def log_sum_exp(x: Value, axes: Ints) -> Value:
    """Taking out the maximum keeps the powers in range. An infinite one would leave NaN."""
    largest = float(np.finfo(float_dtype(x)).max)
    shift = clip(reduced("max", x, axes), -largest, largest)
    return apply("add", log_sum(apply("exp", apply("subtract", x, shift)), axes), shift)


REDUCTIONS: dict[str, Callable[[Value, Ints], Value]] = {
    "ReduceL1": lambda x, axes: reduced("sum", apply("absolute", x), axes),
    "ReduceL2": l2_norm,
    "ReduceLogSum": log_sum,
    "ReduceLogSumExp": log_sum_exp,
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


def descending(x: Value) -> Value:
    """Elements that compare the other way round. An integer's complement cannot overflow."""
    if x.dtype.kind == "f":
        return apply("negative", x)
    return apply("subtract", np.invert(x.dtype.type(0)).item(), x)


def arg_extreme(
    least: bool, x: Value, /, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Value:
    x, axis = descending(x) if least else x, axis_of(axis, x.ndim)
    if select_last_index:
        y = apply("subtract", x.shape[axis] - 1, ArgMax(axis)(sliced(x, axis, None, None, -1)))
    else:
        y = ArgMax(axis)(x)
    return y if keepdims else without(y, (axis,))


operator("ArgMax")(functools.partial(arg_extreme, False))
operator("ArgMin")(functools.partial(arg_extreme, True))
