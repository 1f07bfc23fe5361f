"""The small steps that many lowerings share. Each makes no node where it has nothing to do."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...graph.operators.elementwise import Cast
from ...graph.operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from ...graph.values import Value
from ...graph.views import Array, Shape

# The element types that are supported, by their numbers in ONNX's TensorProto.DataType.
DTYPES = {
    number: np.dtype(name)
    for number, name in {
        1: "float32",
        2: "uint8",
        3: "int8",
        4: "uint16",
        5: "int16",
        6: "int32",
        7: "int64",
        9: "bool",
        11: "float64",
        12: "uint32",
        13: "uint64",
    }.items()
}


def axis_of(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"an array with {ndim} axes has no axis {axis}")
    return axis % ndim


def axes_of(axes: Iterable[int], ndim: int) -> tuple[int, ...]:
    counted = tuple(axis_of(axis, ndim) for axis in axes)
    if len(set(counted)) < len(counted):
        raise ValueError(f"the axes {counted} name one twice")
    return counted


def sized(name: str, items: tuple[Any, ...], count: int, default: Any = None) -> tuple[Any, ...]:
    """A list that must have `count` items. With a default for them, it may be left out."""
    if not items and default is not None:
        return (default,) * count
    if len(items) != count:
        raise ValueError(f"{name} has {len(items)} items, expected {count}")
    return items


def scalar(name: str, array: Array) -> Any:
    if array.size != 1:
        raise ValueError(f"{name} has shape {array.shape}, expected one element")
    return array.item()


def check_shape(name: str, x: Value, expected: Shape) -> None:
    if x.shape != expected:
        raise ValueError(f"{name} has shape {x.shape}, expected {expected}")


def check_rank(x: Value, least: int) -> None:
    if x.ndim < least:
        raise ValueError(f"input has shape {x.shape}, expected at least {least} axes")


def reshaped(x: Value, *shape: int) -> Value:
    return x if shape == x.shape else Reshape(shape)(x)


def transposed(x: Value, *axes: int) -> Value:
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def sliced(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    indices = range(x.shape[axis])[start:stop:step]
    return x if indices == range(x.shape[axis]) else Slice(axis, indices)(x)


def broadcast(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else Broadcast(shape)(x)


def joined(parts: list[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else Concatenate(axis)(*parts)


def converted(x: Value, dtype: np.dtype[Any]) -> Value:
    return x if dtype == x.dtype else Cast(dtype)(x)


def per_channel(name: str, vector: Value, x: Value) -> Value:
    """A vector with an element for each channel of x, shaped to broadcast against it."""
    check_shape(name, vector, (x.shape[1],))
    return reshaped(vector, x.shape[1], *(1,) * (x.ndim - 2))
