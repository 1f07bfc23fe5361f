"""Operators in which each element of the result depends on the same position of the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..functions import COMPARISONS, FUNCTIONS
from ..values import Operator, Type, Value, constant
from ..views import Array
from .checks import common_dtype


@dataclass(frozen=True)
class Elementwise(Operator):
    """One of FUNCTIONS, with NumPy's broadcasting.

    The operands have one dtype, except for the condition of "where" and the exponent of "power".
    """

    function: str

    def infer(self, *inputs: Value) -> Type:
        alike = {"where": inputs[1:], "power": inputs[:1]}.get(self.function, inputs)
        dtype = common_dtype(alike)
        shapes = {x.shape for x in inputs if x.shape}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return Type(shape, np.dtype(bool) if self.function in COMPARISONS else dtype)

    def evaluate(self, *inputs: Array) -> Array:
        return FUNCTIONS[self.function](*inputs)

    @property
    def name(self) -> str:
        return self.function


def apply(function: str, *operands: Value | float) -> Value:
    """An elementwise node. A number takes the dtype of the last operand that is a value."""
    dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
    return Elementwise(function)(
        *[x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    )


def clip(x: Value, low: Value | float, high: Value | float) -> Value:
    return apply("minimum", apply("maximum", x, low), high)


@dataclass(frozen=True)
class Cast(Operator):
    dtype: np.dtype[Any]

    def infer(self, x: Value) -> Type:
        return Type(x.shape, self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype, copy=False)
