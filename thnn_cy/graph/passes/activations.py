"""Recognises the activations that exporters spell as several nodes.

Each is x times a gate, such as (1 + erf(x / sqrt(2))) / 2. Exporters move the constant factors
about, so the gate's argument is compared as a polynomial in x, and the factors are collected.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..operators.elementwise import apply
from ..values import Graph, Value
from .matching import either_way, function_of, is_near, with_scalar
from .rewriting import Readers, rewrite

DEPTH = 8  # No spelling is deeper than this.
GELU_TANH = (0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi))
GATED = ("silu", "gelu", "gelu_tanh", "mish", "hard_swish")


def multiples(value: Value) -> Iterator[tuple[float, Value]]:
    """Each (factor, x) for which the value is factor * x, starting with (1, value)."""
    factor = 1.0
    for _ in range(DEPTH):
        yield factor, value
        if product := with_scalar(value, "multiply"):
            value, factor = product[0], factor * product[1]
        elif function_of(value) == "divide" and (divisor := value.inputs[1].number):
            value, factor = value.inputs[0], factor / divisor
        else:
            return


def polynomial(value: Value, x: Value, depth: int = DEPTH) -> list[float] | None:
    """The coefficients of a value that is a polynomial in x, from the constant term up."""
    if value is x:
        return [0, 1]
    if (number := value.number) is not None:
        return [number]
    function = function_of(value)
    if not depth or function not in ("add", "multiply", "divide", "power"):
        return None
    a = polynomial(value.inputs[0], x, depth - 1)
    b = a and polynomial(value.inputs[1], x, depth - 1)
    if not (a and b) or len(a) + len(b) > 6:
        return None
    if function == "add":
        return [p + q for p, q in itertools.zip_longest(a, b, fillvalue=0)]
    if function == "divide":
        return [p / b[0] for p in a] if len(b) == 1 and b[0] else None
    if function == "power":
        return [0, 0, 0, 1] if (a, b) == ([0, 1], [3]) else None
    product = [0.0] * (len(a) + len(b) - 1)
    for (i, p), (j, q) in itertools.product(enumerate(a), enumerate(b)):
        product[i + j] += p * q
    return product


def is_polynomial(value: Value, x: Value, expected: Sequence[float]) -> bool:
    found = polynomial(value, x) or []
    return len(found) == len(expected) and all(map(is_near, found, expected, itertools.repeat(x)))


def activation_for(gate: Value, x: Value) -> tuple[float, str] | None:
    """The factor and the name for which x * gate is factor * activation(x)."""
    function = function_of(gate)
    if function == "sigmoid" and gate.inputs[0] is x:
        return 1, "silu"
    if function == "tanh" and function_of(inner := gate.inputs[0]) == "softplus":
        return (1, "mish") if inner.inputs[0] is x else None
    if (total := with_scalar(gate, "add")) and total[1] == 1:
        curve = total[0]
        if function_of(curve) == "erf" and is_polynomial(curve.inputs[0], x, (0, math.sqrt(0.5))):
            return 2, "gelu"
        if function_of(curve) == "tanh" and is_polynomial(curve.inputs[0], x, GELU_TANH):
            return 2, "gelu_tanh"
    for outer, inner_name in itertools.permutations(("minimum", "maximum")):
        if (first := with_scalar(gate, outer)) and (second := with_scalar(first[0], inner_name)):
            bounds = {outer: first[1], inner_name: second[1]}
            top = bounds["minimum"]
            if bounds["maximum"] == 0 < top and is_polynomial(second[0], x, (top / 2, top / 6)):
                return top, "hard_swish"
    return None


def is_in_range(factor: float, like: Value) -> bool:
    """Whether the value's dtype holds a product of factors, each of which it does hold."""
    limits = np.finfo(like.dtype)
    return float(limits.smallest_normal) <= abs(factor) <= float(limits.max)


def recognise(node: Value, _: Readers) -> Value | None:
    if function_of(node) not in ("multiply", "divide") or node.dtype.kind != "f":
        return None
    *_scaled, (factor, inner) = multiples(node)
    if function_of(inner) in GATED and inner.shape == node.shape and is_near(factor, 1, node):
        return inner
    for left, right in either_way(node, "multiply"):
        *_scaled, (outside, gate) = multiples(right)
        for factor, x in multiples(left):
            if x.shape == node.shape and (found := activation_for(gate, x)):
                y, factor = apply(found[1], x), factor * outside * found[0]
                if is_near(factor, 1, y):
                    return y
                if is_in_range(factor, y):
                    return apply("multiply", y, factor)
    return None


def recognise_activations(graph: Graph) -> Graph:
    return rewrite(graph, recognise)
