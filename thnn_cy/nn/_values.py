"""What passes between layers: an array, or a table, which is a list of such values."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Value = Any


class Shaped(Protocol):
    """An array, or what stands for one while a frozen network is compiled."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...


def each(function: Callable[[Any], Any], value: Value) -> Value:
    """`value` with `function` applied to each of its arrays."""
    if isinstance(value, list | tuple):
        return [each(function, item) for item in value]
    return function(value)


def leaves(value: Value) -> list[Array]:
    """The arrays of `value`, depth first."""
    return [a for item in value for a in leaves(item)] if isinstance(value, list) else [value]


def is_c_ordered(value: Value) -> bool:
    return all(array.flags.c_contiguous for array in leaves(value))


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


def summed(gradients: Iterable[Value]) -> Value:
    """Their sum, taken pairwise so that its error does not grow with their number."""
    partial: list[Value] = []  # Sums of ever fewer, one for each set bit of the count.
    for count, gradient in enumerate(gradients, 1):
        partial.append(gradient)
        while count % 2 == 0:
            partial[-2:], count = [added(*partial[-2:])], count // 2
    return reduce(added, partial, None)


def zeros(value: Value) -> Value:
    return each(np.zeros_like, value)


def outline(value: Value) -> Any:
    """The shapes of `value`."""
    return each(np.shape, value)


def is_batch(array: Shaped, sample_rank: int | None) -> bool:
    """Torch7's usual rule: a batch has exactly one axis more than a sample."""
    return sample_rank is not None and array.ndim == sample_rank + 1


def axis_of(array: Shaped, dim: int, sample_rank: int | None = None) -> int:
    """The axis that `dim` means: from the end if negative, else after any batch axis."""
    axis = dim + (dim >= 0 and is_batch(array, sample_rank))
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"input has shape {array.shape}, which has no axis {axis}")
    return axis % array.ndim


def along(axis: int, index: int | slice | Array) -> tuple[Any, ...]:
    """The subscript that applies `index` to `axis`."""
    return (*(slice(None),) * axis, index)


def join(arrays: list[Array], axis: int) -> Array:
    return np.concatenate(arrays, axis, casting="equiv")


def split_like(joined: Array, arrays: list[Array], axis: int) -> list[Array]:
    """The views of `joined` where `join` put `arrays`."""
    parts, start = [], 0
    for array in arrays:
        parts.append(joined[along(axis, slice(start, start := start + array.shape[axis]))])
    return parts


def alike(input: list[Array]) -> list[Array]:
    """The arrays in the first one's shape. As in Torch7, equal element counts are enough."""
    if not input or not all(isinstance(item, np.ndarray) for item in input):
        raise TypeError("input is empty or nested, expected a list of arrays")
    first = input[0]
    for item in input:
        if item.size != first.size:
            raise ValueError(f"the inputs have shapes {first.shape} and {item.shape}")
        if item.dtype.type is not first.dtype.type:
            raise TypeError(f"the inputs mix {first.dtype.name} and {item.dtype.name}")
    return [item.reshape(first.shape) for item in input]


def as_batch(array: Array, rank: int) -> Array:
    """A batch of this rank as it is, or one sample as a batch of one."""
    expect_rank(array, rank - 1, rank)
    return array if array.ndim == rank else array[None]


def expect_rank(array: Shaped, *ranks: int) -> None:
    if array.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise ValueError(f"input has shape {array.shape}, expected {expected} axes")


def expect_table(table: list[Value], count: int, name: str = "input") -> None:
    if not isinstance(table, list):
        raise TypeError(f"{name} is an array, expected a list of {count}")
    if len(table) != count:
        raise ValueError(f"{name} is a list of {len(table)}, expected a list of {count}")
