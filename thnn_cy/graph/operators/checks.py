"""What several shape rules share: checks, and arithmetic on shapes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..values import Value
from ..views import Shape


def common_dtype(values: Iterable[Value]) -> np.dtype[Any]:
    first, *others = values
    for other in others:
        if other.dtype != first.dtype:
            raise TypeError(
                f"the operands have dtypes {first.dtype} and {other.dtype}, expected one"
            )
    return first.dtype


def float_dtype(*values: Value) -> np.dtype[Any]:
    dtype = common_dtype(values)
    if dtype.kind != "f":
        raise TypeError(f"an operand has dtype {dtype}, expected float32 or float64")
    return dtype


def check_axes(x: Value, axes: Sequence[int]) -> None:
    if len(set(axes)) < len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"an array of shape {x.shape} does not have the axes {tuple(axes)}")


def check_images(x: Value, axes: int) -> None:
    if x.ndim != axes + 2 or not 1 <= axes <= 3:
        raise ValueError(
            f"input has shape {x.shape}, expected a batch, channels and {axes} spatial axes, of "
            "which there may be one to three"
        )


def with_rank(shape: Shape, ndim: int) -> Shape:
    """The shape as broadcasting sees it among arrays with more axes."""
    return (1,) * (ndim - len(shape)) + shape


def broadcast_shape(*shapes: Shape) -> Shape:
    """`numpy.broadcast_shapes` is several times slower, and fails beyond 32 axes."""
    result = shapes[0]
    for shape in shapes:
        if shape and shape != result:
            lengths = [*with_rank(result, len(shape))]
            for axis, length in enumerate(shape, len(lengths) - len(shape)):
                if lengths[axis] == 1:
                    lengths[axis] = length
                elif length not in (1, lengths[axis]):
                    raise ValueError(f"cannot broadcast the shapes {result} and {shape} together")
            result = tuple(lengths)
    return result
