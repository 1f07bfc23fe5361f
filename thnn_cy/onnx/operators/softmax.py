"""Softmax and its logarithm.

ONNX asks that a log-probability near 0 keeps its relative accuracy, which log(1 + tiny) loses. It
asks that of the operator's expansion into nodes too, so Sub is lowered here, and recognises it.
"""

import functools
import math
from collections.abc import Callable

from ...graph.building.shapes import axis_of, reshaped
from ...graph.operators.checks import float_dtype
from ...graph.operators.elementwise import Elementwise, apply
from ...graph.operators.reductions import Reduce, Softmax
from ...graph.values import Value
from .registry import Ints, operator


def log_of_total(powers: Value, axes: Ints) -> Value:
    """The powers' maximum is 1. The rest is summed apart, and softplus(log(r)) is log(1 + r)."""
    ones, total = apply("floor", powers), Reduce("sum", axes)
    rest = apply("add", total(apply("subtract", powers, ones)), apply("subtract", total(ones), 1))
    return apply("softplus", apply("log", rest))


def log_softmax(x: Value, axis: int) -> Value:
    float_dtype(x)
    shifted = apply("subtract", x, Reduce("max", (axis,))(x))
    return apply("subtract", shifted, log_of_total(apply("exp", shifted), (axis,)))


@operator("Sub")
def sub(a: Value, b: Value, /) -> Value:
    match a, b:
        case (
            Value(Elementwise("subtract"), (x, Value(Reduce("max", axes), of_the_maximum))),
            Value(Elementwise("log"), (Value(Reduce("sum", summed), (powers,)),)),
        ) if of_the_maximum == (x,) and summed == axes:
            if powers.operator == Elementwise("exp") and powers.inputs == (a,):
                b = log_of_total(powers, axes)
    return apply("subtract", a, b)


def along_an_axis(
    function: Callable[[Value, int], Value], x: Value, /, *, axis: int | None = None, opset: int
) -> Value:
    if opset >= 13:
        return function(x, axis_of(-1 if axis is None else axis, x.ndim))
    # The old form takes all the axes from `axis` onwards as one.
    axis = axis_of(1 if axis is None else axis, x.ndim)
    rows = reshaped(x, *x.shape[:axis], math.prod(x.shape[axis:]))
    return reshaped(function(rows, axis), *x.shape)


operator("Softmax")(functools.partial(along_an_axis, lambda x, axis: Softmax(axis)(x)))
operator("LogSoftmax")(functools.partial(along_an_axis, log_softmax))
