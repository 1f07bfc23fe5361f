"""Elementwise functions and reductions. Arithmetic on integers is left to PyTorch."""

import functools
import math
from typing import Any

import numpy as np

from ....graph.building.shapes import axes_of, axis_of, broadcast, converted, reshaped
from ....graph.operators.checks import float_dtype
from ....graph.operators.elementwise import apply, clip
from ....graph.operators.reductions import ArgMax, Reduce, Softmax
from ....graph.values import Value, constant
from ..slots import Slot
from .registry import lowers, require

Operand = Value | float
Axes = tuple[int, ...] | int | None

SAME_NAMES = "ceil cos erf exp floor log maximum minimum mish sigmoid silu sin sqrt tanh"
FUNCTIONS = {name: name for name in SAME_NAMES.split()} | {
    "abs": "absolute",
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "div": "divide",
    "hardswish": "hard_swish",
    "mul": "multiply",
    "neg": "negative",
    "pow": "power",
    "round": "rint",
}
LOGICAL = {"not": "logical_not", "and": "logical_and", "or": "logical_or"}


def real(out: Slot, x: Operand) -> Value:
    """An operand in the result's dtype, which must be a float."""
    require(out.dtype.kind == "f")
    return converted(x, out.dtype) if isinstance(x, Value) else constant(x, out.dtype)


def of_reals(function: str, out: Slot, *operands: Operand) -> Value:
    return apply(function, *[real(out, x) for x in operands])


def of_truths(function: str, _: Slot, *operands: Value) -> Value:
    require(all(isinstance(x, Value) and x.dtype == bool for x in operands))
    return apply(function, *operands)


def compared(function: str, swapped: bool, _: Slot, a: Value, b: Operand) -> Value:
    float_dtype(a)
    return apply(function, b, a) if swapped else apply(function, a, b)


for name, function in FUNCTIONS.items():
    lowers(name)(functools.partial(of_reals, function))
for name, function in LOGICAL.items():
    lowers(function, f"bitwise_{name}")(functools.partial(of_truths, function))
lowers("eq")(functools.partial(compared, "equal", False))
lowers("lt")(functools.partial(compared, "less", False))
lowers("le")(functools.partial(compared, "less_equal", False))
lowers("gt")(functools.partial(compared, "less", True))
lowers("ge")(functools.partial(compared, "less_equal", True))


@lowers("ne")
def differs(out: Slot, a: Value, b: Operand) -> Value:
    return apply("logical_not", compared("equal", False, out, a, b))


def scaled(out: Slot, x: Operand, factor: float) -> Value:
    return real(out, x) if factor == 1 else of_reals("multiply", out, x, factor)


@lowers("add")
def add(out: Slot, a: Value, b: Operand, alpha: float = 1) -> Value:
    return of_reals("add", out, a, scaled(out, b, alpha))


@lowers("sub")
def subtract(out: Slot, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return of_reals("subtract", out, a, scaled(out, b, alpha))


@lowers("rsub")
def subtract_from(out: Slot, a: Value, b: Operand, alpha: float = 1) -> Value:
    return subtract(out, b, a, alpha)


@lowers("addcmul")
def add_product(out: Slot, a: Value, b: Value, c: Value, value: float = 1) -> Value:
    return add(out, a, of_reals("multiply", out, scaled(out, b, value), c))


@lowers("reciprocal")
def reciprocal(out: Slot, x: Value) -> Value:
    return of_reals("divide", out, 1, x)


@lowers("rsqrt")
def reciprocal_root(out: Slot, x: Value) -> Value:
    return reciprocal(out, of_reals("sqrt", out, x))


@lowers("relu")
def relu(out: Slot, x: Value) -> Value:
    return of_reals("maximum", out, x, 0)


@lowers("leaky_relu")
def leaky_relu(out: Slot, x: Value, slope: float = 0.01) -> Value:
    return of_reals("leaky", out, x, slope)


@lowers("prelu")
def prelu(_: Slot, x: Value, slopes: Value) -> Value:
    float_dtype(x, slopes)
    shape = (slopes.size, *(1,) * (x.ndim - 2)) if slopes.size > 1 else ()
    return apply("leaky", x, reshaped(slopes, *shape))


@lowers("elu")
def elu(out: Slot, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    require(input_scale == 1)
    return scaled(out, of_reals("elu", out, x, alpha), scale)


@lowers("gelu")
def gelu(out: Slot, x: Value, approximate: str = "none") -> Value:
    return of_reals("gelu" if approximate == "none" else "gelu_tanh", out, x)


@lowers("softplus")
def softplus(out: Slot, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """Above the threshold PyTorch gives x, which from 20 up is the function in float32."""
    steep = scaled(out, x, beta)
    y = apply("softplus", steep)
    y = y if beta == 1 else apply("divide", y, beta)
    if threshold >= 20 and out.dtype == np.float32 and 0 < beta <= 1:
        return y
    return apply("where", apply("less", threshold, steep), x, y)


@lowers("hardsigmoid")
def hard_sigmoid(out: Slot, x: Value) -> Value:
    return clip(apply("add", scaled(out, x, 1 / 6), 0.5), 0, 1)


@lowers("hardtanh")
def hard_tanh(out: Slot, x: Value, low: float = -1, high: float = 1) -> Value:
    return clamp(out, x, low, high)


@lowers("clamp")
def clamp(out: Slot, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = x if low is None else of_reals("maximum", out, x, low)
    return x if high is None else of_reals("minimum", out, x, high)


@lowers("where.self")
def where(out: Slot, condition: Value, a: Operand, b: Operand) -> Value:
    require(condition.dtype == bool)
    return apply("where", condition, real(out, a), real(out, b))


@lowers("masked_fill")
def masked_fill(out: Slot, x: Value, mask: Value, value: Operand) -> Value:
    return where(out, mask, value, x)


@lowers("_to_copy", "clone")
def convert(out: Slot, x: Value, **_: Any) -> Value:
    return x if x.dtype == out.dtype else real(out, x)


@lowers("copy", "fill", "full_like")
def fill(out: Slot, _: Value, source: Operand, *__: bool, **___: Any) -> Value:
    return broadcast(real(out, source), out.shape)


lowers("zeros_like", "new_zeros", "zero")(lambda out, x, *_, **__: fill(out, x, 0))
lowers("ones_like", "new_ones")(lambda out, x, *_, **__: fill(out, x, 1))


def chosen_axes(x: Value, axes: Axes) -> tuple[int, ...]:
    """An empty list stands for every axis."""
    require(x.ndim)
    return tuple(
        sorted(axes_of([axes] if isinstance(axes, int) else axes or range(x.ndim), x.ndim))
    )


def reduce(
    kind: Any, out: Slot, x: Value, axes: Axes = None, _: bool = False, dtype: Any = None
) -> Value:
    return reshaped(Reduce(kind, chosen_axes(x, axes))(real(out, x)), *out.shape)


lowers("sum")(functools.partial(reduce, "sum"))
lowers("mean")(functools.partial(reduce, "mean"))
lowers("amax", "max.default")(functools.partial(reduce, "max"))
lowers("amin", "min.default")(functools.partial(reduce, "min"))


@lowers("argmax")
def argmax(out: Slot, x: Value, axis: int | None = None, _: bool = False) -> Value:
    float_dtype(x)
    x = reshaped(x, x.size) if axis is None else x
    return reshaped(ArgMax(axis_of(axis or 0, x.ndim))(x), *out.shape)


@lowers("max.dim")
def maximum_along(out: tuple[Slot, Slot], x: Value, axis: int, _: bool = False) -> Any:
    return reduce("max", out[0], x, axis), argmax(out[1], x, axis)


@lowers("var.correction")
def variance(
    out: Slot, x: Value, axes: Axes = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    axes = chosen_axes(x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0)
    centred = apply("subtract", real(out, x), Reduce("mean", axes)(x))
    return scaled(
        out, reduce("mean", out, apply("multiply", centred, centred), axes), count / freedom
    )


@lowers("std.correction")
def deviation(out: Slot, *arguments: Any, **keywords: Any) -> Value:
    return apply("sqrt", variance(out, *arguments, **keywords))


@lowers("linalg_vector_norm")
def vector_norm(
    out: Slot, x: Value, order: float = 2, axes: Axes = None, _: bool = False, dtype: Any = None
) -> Value:
    require(order == 2)
    return apply("sqrt", reduce("sum", out, of_reals("multiply", out, x, x), axes))


def softmax(logarithm: bool, out: Slot, x: Value, axis: int, _: bool) -> Value:
    return Softmax(axis_of(axis, x.ndim), logarithm)(real(out, x))


lowers("_softmax")(functools.partial(softmax, False))
lowers("_log_softmax")(functools.partial(softmax, True))
