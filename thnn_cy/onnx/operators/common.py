"""The element types, and the checks that many lowerings share."""

from typing import Any

import numpy as np

from ...graph.values import Value
from ...graph.views import Array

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


def check_rank(x: Value, least: int) -> None:
    if x.ndim < least:
        raise ValueError(f"input has shape {x.shape}, expected at least {least} axes")
