"""The NumPy definitions of the elementwise functions. A NaN in an operand gives a NaN."""

import math
from collections.abc import Callable

import numpy as np

from .views import Array


def divide(a: Array, b: Array) -> Array:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def power(a: Array, b: Array) -> Array:
    """A negative power of an integer rounds towards zero too."""
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return np.asarray(np.power(a, b), a.dtype)
    return np.where((b < 0) & (abs(a) != 1), 0, np.power(a, abs(b).astype(a.dtype)))


def each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), x.dtype, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def gated(x: Array, gate: Array) -> Array:
    """x times a gate that falls to 0 faster than x grows, so that -inf gives the limit."""
    return np.maximum(x, np.finfo(x.dtype).min) * gate


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": divide,
    "power": power,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "negative": np.negative,
    "absolute": np.absolute,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "erf": lambda x: each(math.erf, x),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "leaky": lambda x, slope: np.where(x > 0, x, x * slope),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "hard_swish": lambda x: gated(x, np.clip(x / 6 + 0.5, 0, 1)),
    "silu": lambda x: gated(x, sigmoid(x)),
    "gelu": lambda x: gated(x, each(math.erfc, x * -math.sqrt(0.5)) / 2),
    "gelu_tanh": lambda x: gated(x, sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
    "mish": lambda x: gated(x, np.tanh(softplus(x))),
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "logical_not": np.logical_not,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "where": np.where,
}
COMPARISONS = frozenset({"equal", "less", "less_equal"})

# What an Expression's instructions may compute.
OPCODES: dict[str, Callable[..., Array]] = FUNCTIONS | {
    "identity": lambda x: x,
    "nonzero": lambda x: x != 0,
    "half_power": lambda x: np.sqrt(np.where(x == -np.inf, np.inf, x + 0)),
    "multiply_add": lambda a, b, c: a * b + c,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
