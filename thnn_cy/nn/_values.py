"""What passes between layers: an array, or a table, which is a list of such values."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Value = Any


def each(function: Callable[[Any], Any], value: Value) -> Value:
    """`value` with `function` applied to each of its arrays."""
    if isinstance(value, list | tuple):
        return [each(function, item) for item in value]
    return function(value)


def copied(value: Value) -> Value:
    """A copy in which an array that appears twice is still one array."""
    copies: dict[int, Array] = {}

    def copy(array: Array) -> Array:
        if id(array) not in copies:
            copies[id(array)] = array.copy()
        return copies[id(array)]

    return each(copy, value)


def added(a: Value, b: Value) -> Value:
    """The sum of two gradients, in which None stands for zero. Neither is changed."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, list):
        return [added(x, y) for x, y in zip(a, b, strict=True)]
    return a + b


def summed(gradients: list[Value]) -> Value:
    return reduce(added, gradients, None)


def zeros(value: Value) -> Value:
    return each(np.zeros_like, value)


def outline(value: Value) -> Any:
    """The shapes of `value`."""
    return each(np.shape, value)


def axis_of(array: Array, dim: int, sample_rank: int | None = None) -> int:
    """The axis that `dim` means: from the end if negative, else after any batch axis.

    There is a batch axis if `array` has more than `sample_rank` axes.
    """
    axis = dim + 1 if dim >= 0 and sample_rank and array.ndim > sample_rank else dim
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"input has shape {array.shape}, which has no axis {axis}")
    return axis % array.ndim


def along(axis: int, index: int | slice | Array) -> tuple[Any, ...]:
    """The subscript that applies `index` to `axis`."""
    return (*(slice(None),) * axis, index)


def expect_rank(array: Array, *ranks: int) -> None:
    if array.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise ValueError(f"input has shape {array.shape}, expected {expected} axes")


def expect_table(table: list[Value], count: int, name: str = "input") -> None:
    if not isinstance(table, list):
        raise TypeError(f"{name} is an array, expected a list of {count}")
    if len(table) != count:
        raise ValueError(f"{name} is a list of {len(table)}, expected a list of {count}")
