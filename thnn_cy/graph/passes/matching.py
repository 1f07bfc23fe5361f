"""Small questions that the passes ask about a value."""

import math
from collections.abc import Iterator

import numpy as np

from ..operators.elementwise import Elementwise
from ..values import Value


def function_of(value: Value) -> str | None:
    return value.operator.function if isinstance(value.operator, Elementwise) else None


def is_filled_with(value: Value, number: float) -> bool:
    if not value.is_constant or not value.size or (array := value.array).item(0) != number:
        return False
    return bool((array == number).all())


def either_way(node: Value, function: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative function in both orders, if the node is of that function."""
    if function_of(node) == function:
        a, b = node.inputs
        yield a, b
        yield b, a


def with_scalar(node: Value, function: str) -> tuple[Value, float] | None:
    """The x and the number of function(x, number), for a commutative function."""
    for x, other in either_way(node, function):
        if (number := other.number) is not None and x.shape == node.shape:
            return x, number
    return None


def is_near(a: float, b: float, like: Value) -> bool:
    """Whether two numbers differ by no more than a few roundings to the value's dtype."""
    return math.isclose(a, b, rel_tol=4 * float(np.finfo(like.dtype).eps))
