"""Operators in which each element of the result depends on the same position of the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..functions import COMPARISONS, FUNCTIONS
from ..schedule import Scheduler
from ..values import Type, Value, constant
from ..views import Array
from .checks import broadcast_shape, common_dtype
from .expression import DType, Fusable, Recorder

FLOATS: list[DType] = [np.dtype(np.float32), np.dtype(np.float64)]
LOADABLE = frozenset({*FLOATS, *map(np.dtype, ("bool", "uint8", "int32", "int64"))})
LOGICAL = frozenset({"logical_not", "logical_and", "logical_or"})


def is_short_integer(x: Value, dtype: DType) -> bool:
    """Whether it is a constant of integers that no other integer rounds to in this dtype."""
    if not x.is_constant or x.dtype.kind not in "iu" or not x.size:
        return False
    return max(-int(x.array.min()), int(x.array.max())) < 2 << np.finfo(dtype).nmant


def is_exact(x: Value, dtype: DType) -> bool:
    """Whether an expression can load the value without changing it."""
    if x.dtype == dtype or (x.dtype in LOADABLE and x.dtype.itemsize < dtype.itemsize):
        return True
    return is_short_integer(x, dtype)


@dataclass(frozen=True)
class Elementwise(Fusable):
    """One of FUNCTIONS, with NumPy's broadcasting.

    The operands have one dtype, except for the condition of "where" and the exponent of "power".
    """

    function: str

    def infer(self, *inputs: Value) -> Type:
        function = self.function
        alike = inputs[1:] if function == "where" else inputs[:1] if function == "power" else inputs
        shape, dtype = broadcast_shape(*[x.shape for x in inputs]), common_dtype(alike)
        return Type(shape, np.dtype(bool) if function in COMPARISONS else dtype)

    def evaluate(self, *inputs: Array) -> Array:
        return FUNCTIONS[self.function](*inputs)

    def working_dtypes(self, node: Value) -> list[DType]:
        if node.dtype in FLOATS:
            candidates = [node.dtype]
        elif node.dtype == bool and self.function in {*COMPARISONS, *LOGICAL, "where"}:
            candidates = FLOATS
        else:
            return []
        return [dtype for dtype in candidates if self.is_right_in(dtype, node.inputs)]

    def is_right_in(self, dtype: DType, inputs: tuple[Value, ...]) -> bool:
        """Rounding an integer does not change how it compares with a short one."""
        if all(is_exact(x, dtype) for x in inputs):
            return True
        compares = self.function in COMPARISONS and inputs[0].dtype in LOADABLE
        return compares and any(is_short_integer(x, dtype) for x in inputs)

    def record(self, recorder: Recorder, *inputs: Value) -> int:
        if self.function == "power" and (exponent := inputs[1].number) is not None:
            result = record_cheap_power(recorder, inputs[0], exponent)
            if result is not None:
                return result
        return recorder.emit(self.function, *map(recorder.operand, inputs))

    @property
    def name(self) -> str:
        return self.function


def record_cheap_power(recorder: Recorder, base: Value, exponent: float) -> int | None:
    """None for an exponent that takes the general function."""
    x, emit = recorder.operand(base), recorder.emit
    if exponent in (2, 3, 4):
        square = emit("multiply", x, x)
        return square if exponent == 2 else emit("multiply", square, x if exponent == 3 else square)
    if abs(exponent) not in (0.5, 1):
        return None
    x = emit("half_power", x) if abs(exponent) == 0.5 else x
    return x if exponent > 0 else emit("divide", recorder.operand(constant(1.0)), x)


def apply(function: str, *operands: Value | float) -> Value:
    """An elementwise node. A number takes the dtype of the last operand that is a value."""
    dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
    return Elementwise(function)(
        *[x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    )


def clip(x: Value, low: Value | float, high: Value | float) -> Value:
    return apply("minimum", apply("maximum", x, low), high)


@dataclass(frozen=True)
class Cast(Fusable):
    dtype: np.dtype[Any]

    def infer(self, x: Value) -> Type:
        return Type(x.shape, self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype, copy=False)

    def working_dtypes(self, node: Value) -> list[DType]:
        (x,) = node.inputs
        if x.dtype not in LOADABLE:
            return []
        if self.dtype == bool:
            return [x.dtype] if x.dtype in FLOATS else FLOATS
        return [self.dtype] if self.dtype in FLOATS else []

    def record(self, recorder: Recorder, x: Value) -> int:
        operand = recorder.operand(x)
        return recorder.emit("nonzero", operand) if self.dtype == bool else operand

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (x,) = node.inputs
        if x.dtype != self.dtype:
            return super().schedule(scheduler, node)
        scheduler.alias(node, scheduler.view(x))
        return True
