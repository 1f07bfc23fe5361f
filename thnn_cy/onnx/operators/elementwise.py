"""Arithmetic, comparisons, activations and casts."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...graph.building.shapes import broadcast, converted, reshaped
from ...graph.operators.checks import broadcast_shape, float_dtype
from ...graph.operators.elementwise import apply, clip
from ...graph.values import Operator, Type, Value, constant
from ...graph.views import Array
from .common import DTYPES, scalar
from .registry import Flag, operator

# The operators that are one of the graph's functions, by the operands that they take.
OF_A_FLOAT = {
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hard_swish",
    "Log": "log",
    "Mish": "mish",
    "Round": "rint",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
OF_ONE = {"Abs": "absolute", "Neg": "negative", "Not": "logical_not"}
OF_TWO = {
    "Add": "add",
    "And": "logical_and",
    "Div": "divide",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Pow": "power",
}
OF_TWO_SWAPPED = {"Greater": "less", "GreaterOrEqual": "less_equal"}
OF_MANY = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def of_a_float(function: str, x: Value, /) -> Value:
    return apply(function, real(x))


def of_one(function: str, x: Value, /) -> Value:
    return apply(function, x)


def of_two(function: str, a: Value, b: Value, /) -> Value:
    return apply(function, a, b)


def of_two_swapped(function: str, a: Value, b: Value, /) -> Value:
    return apply(function, b, a)


def of_many(function: str, first: Value, /, *others: Value) -> Value:
    return functools.reduce(functools.partial(apply, function), others, first)


for table, lowering in (
    (OF_A_FLOAT, of_a_float),
    (OF_ONE, of_one),
    (OF_TWO, of_two),
    (OF_TWO_SWAPPED, of_two_swapped),
    (OF_MANY, of_many),
):
    for name, function in table.items():
        operator(name)(functools.partial(lowering, function))


def real(x: Value) -> Value:
    float_dtype(x)
    return x


@dataclass(frozen=True)
class Ufunc(Operator):
    """A function of floats that is too rare to have native code."""

    function: np.ufunc

    def infer(self, *inputs: Value) -> Type:
        return Type(broadcast_shape(*(x.shape for x in inputs)), float_dtype(*inputs))

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self.function(*inputs))

    @property
    def name(self) -> str:
        return self.function.__name__


@operator("Atan")
def atan(x: Value, /) -> Value:
    return Ufunc(np.arctan)(x)


@operator("Sign")
def sign(x: Value, /) -> Value:
    y = apply("where", apply("less", 0, x), 1, x)
    return y if x.dtype.kind == "u" else apply("where", apply("less", x, 0), -1, y)


@operator("Xor")
def xor(a: Value, b: Value, /) -> Value:
    return apply("logical_not", apply("equal", a, b))


@operator("Mean")
def mean(first: Value, /, *others: Value) -> Value:
    return apply("divide", of_many("add", real(first), *others), 1 + len(others))


@operator("Reciprocal")
def reciprocal(x: Value, /) -> Value:
    return apply("divide", 1, real(x))


@operator("Mod")
def mod(a: Value, b: Value, /, *, fmod: Flag = 0) -> Value:
    """The remainder has the sign of `a` with `fmod`, and otherwise that of `b`."""
    if a.dtype.kind == "f":
        return Ufunc(np.fmod if fmod else np.mod)(a, b)
    rest = apply("subtract", a, apply("multiply", apply("divide", a, b), b))
    if fmod:
        return rest
    agrees = apply("equal", apply("less", rest, 0), apply("less", b, 0))
    stays = apply("logical_or", agrees, apply("equal", rest, 0))
    return apply("where", stays, rest, apply("add", rest, b))


@operator("IsNaN")
def is_nan(x: Value, /) -> Value:
    return apply("logical_not", apply("equal", x, x))


@operator("IsInf")
def is_inf(x: Value, /, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Value:
    """NaN equals nothing, so it stands in for an infinity that is not wanted."""
    low, high = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return apply("logical_or", apply("equal", real(x), low), apply("equal", x, high))


@operator("Where")
def where(condition: Value, a: Value, b: Value, /) -> Value:
    if condition.dtype != bool:
        raise TypeError(f"the condition has dtype {condition.dtype}, expected bool")
    return apply("where", condition, a, b)


@operator("Relu")
def relu(x: Value, /) -> Value:
    return apply("maximum", x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Value, /, *, alpha: float = 0.01) -> Value:
    return apply("leaky", real(x), alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value, /) -> Value:
    return broadcast(apply("leaky", x, slope), x.shape)


@operator("Elu")
def elu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return apply("elu", real(x), alpha)


@operator("Celu", objections=lambda x, alpha=1: [] if alpha > 0 else [f"with {alpha=}"])
def celu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return apply("multiply", elu(apply("divide", real(x), alpha)), alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return apply("where", apply("less", alpha, real(x)), x, 0)


@operator("Softsign")
def softsign(x: Value, /) -> Value:
    return apply("divide", x, apply("add", apply("absolute", real(x)), 1))


@operator("Selu")
def selu(
    x: Value, /, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return apply("multiply", elu(x, alpha=alpha), gamma)


@operator("Clip")
def clip_(x: Value, /, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    for function, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = apply(function, x, reshaped(bound) if isinstance(bound, Value) else bound)
    return x


@operator("HardSigmoid")
def hard_sigmoid(x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(apply("add", apply("multiply", real(x), alpha), beta), 0, 1)


@operator("Swish")
def swish(x: Value, /, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return apply("silu", real(x))
    return apply("multiply", x, apply("sigmoid", apply("multiply", real(x), alpha)))


@operator("Gelu")
def gelu(x: Value, /, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return apply("gelu" if approximate == "none" else "gelu_tanh", real(x))


def dropout_objections(*inputs: Array | None, **_: Any) -> Iterator[str]:
    """The lowering refuses what depends on a setting that is not a constant."""
    if len(inputs) == 3 and all(x is not None and x.any() for x in inputs[1:]):
        yield "in training mode"


@operator("Dropout", most_outputs=2, objections=dropout_objections)
def dropout(
    x: Value,
    /,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    *,
    seed: int = 0,
    opset: int,
    outputs: int,
) -> tuple[Value, ...]:
    trains = training_mode is not None and scalar("training_mode", training_mode)
    if trains and (ratio is None or np.any(ratio)):
        raise ValueError(
            "dropout in training mode is not supported: export the model for inference"
        )
    if outputs == 1:
        return (x,)
    return x, broadcast(constant(1, bool if opset >= 10 else x.dtype), x.shape)


# The other attributes concern the 8-bit floats, which the importer refuses.
@operator("Cast")
def cast(x: Value, /, *, to: int, saturate: Flag = 1, round_mode: str = "up") -> Value:
    return converted(x, DTYPES[to])


@operator("CastLike")
def cast_like(x: Value, like: Value, /, *, saturate: Flag = 1, round_mode: str = "up") -> Value:
    return converted(x, like.dtype)
