"""The operator that stands for a built-in layer in a source, and the rule for each class.

A call's attributes are the layer's public class and its Torch7 fields, which every release has to
understand anyway. The fields that are arrays follow the layer's input among the call's inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ...graph.operators.elementwise import Cast, apply
from ...graph.operators.portable import Cut
from ...graph.operators.rearranging import Reshape, Slice
from ...graph.sizes import Size, example_of, same
from ...graph.source import LOWERINGS, Lowering
from ...graph.values import Value
from ...graph.views import Array, Shape
from .._layer import Layer
from .._module import GRADIENTS, Module
from .._values import each

LAYER = "nn.Layer"
NOT_SETTINGS = frozenset({"train", "inplace", "modules", *GRADIENTS})
Fields = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    # It takes a layer made from the fields, the input, and by keyword each array as a constant.
    function: Callable[..., Any]
    # The fields to add or replace when freezing, or None if this layer has to run as it is.
    settings: Callable[[Any], Fields | None]
    # If so, the layer's own `weight` has only the right shape, which spares unpacking the constant.
    packs_weight: bool = False


RULES: dict[type[Module], Rule] = {}
# What an export takes in place of a rule that would lose something, or where there is none.
EXPORT_RULES: dict[type[Module], Rule] = {}


def lowers(
    *kinds: type[Module],
    settings: Callable[[Any], Fields | None] = lambda layer: {},
    packs_weight: bool = False,
) -> Callable[[Function], Function]:
    """Makes a function the rule for exactly these classes. A subclass may compute another thing."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(kinds, Rule(function, settings, packs_weight)))
        return function

    return register


def exports(*kinds: type[Module]) -> Callable[[Function], Function]:
    """Like `lowers`, for an export alone."""

    def register(function: Function) -> Function:
        EXPORT_RULES.update(dict.fromkeys(kinds, Rule(function, lambda layer: {})))
        return function

    return register


def when_evaluating(layer: Module) -> Fields | None:
    return None if layer.train or getattr(layer, "stochastic_inference", False) else {}


def fields_of(layer: Module, kind: type[Module]) -> Fields | None:
    """What a call needs to know of a layer that acts as a `kind`, or None if no rule fits it."""
    if kind not in RULES or (settings := RULES[kind].settings(layer)) is None:
        return None
    return with_settings(layer, kind, settings)


def with_settings(layer: Module, kind: type[Module], settings: Fields) -> Fields:
    fields = {name: getattr(layer, name) for name in kind.fields if name not in NOT_SETTINGS}
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in (fields | settings).items()
    }


def lower_layer(
    x: Any, *constants: Value, kind: type[Module], fields: Fields, arrays: Sequence[str]
) -> Any:
    rule, weights = RULES[kind], dict(zip(arrays, constants, strict=True))
    state = {
        name: np.empty(w.shape, w.dtype) if rule.packs_weight and name == "weight" else w.array
        for name, w in weights.items()
    }
    return follow(rule, kind._of(fields | state | {"train": False}), x, weights)


def follow(rule: Rule, layer: Module, x: Any, weights: dict[str, Value]) -> Any:
    if not isinstance(layer, Layer):
        return rule.function(layer, x, **weights)
    layer._check(x, list if isinstance(x, list) else np.ndarray)
    try:
        return rule.function(layer, x, **weights)
    except (ValueError, TypeError, IndexError):
        # The layer's own error says best what is wrong with an input of this shape.
        with np.errstate(all="ignore"):
            layer.updateOutput(each(lambda value: np.zeros(value.shape, value.dtype), x))
        raise


LOWERINGS[LAYER] = Lowering(lower_layer)


def no_samples(shape: Shape, dtype: DTypeLike) -> Array:
    """An empty batch, on which a layer checks its arguments and sizes its output at no cost."""
    return np.empty((0, *example_of(shape)), dtype)


def reshape(x: Value, *shape: int) -> Value:
    return x if same(x.shape, shape) else Reshape(shape)(x)


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)


def sliced(x: Value, axis: int, part: slice) -> Value:
    if isinstance(length := x.shape[axis], Size):
        ends = 0 if part.start is None else part.start, length if part.stop is None else part.stop
        start, stop = (n + length if not isinstance(n, Size) and n < 0 else n for n in ends)
        assert part.step is None
        return x if same(stop - start, length) else Cut(axis, start, stop)(x)
    indices = range(length)[part]
    return x if len(indices) == length else Slice(axis, indices)(x)


def squeezed(x: Value, axis: int) -> Value:
    """Without an axis of length 1. As in Torch7, the only axis stays."""
    return reshape(x, *x.shape[:axis], *x.shape[axis + 1 :]) if x.ndim > 1 else x


def affine(x: Value, scale: Value | None, shift: Value | None, axis: int = 1) -> Value:
    """Multiplies and adds, with an element of each operand for each position along `axis`."""
    for function, operand in (("multiply", scale), ("add", shift)):
        if operand:
            x = apply(function, x, reshape(operand, x.shape[axis], *[1] * (x.ndim - axis - 1)))
    return x


def summed(terms: Sequence[Value]) -> Value:
    """Their sum, taken pairwise so that its error does not grow with their number."""
    half = (len(terms) + 1) // 2
    return apply("add", summed(terms[:half]), summed(terms[half:])) if terms[1:] else terms[0]
