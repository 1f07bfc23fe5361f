"""Moves scales and biases that are known only at run time into the norm before them."""

from typing import NamedTuple

from ..epilogue import NO_EPILOGUE
from ..operators.checks import broadcast_shape
from ..operators.elementwise import apply
from ..operators.norms import Normalize
from ..operators.rearranging import Broadcast
from ..values import Graph, Value, changed, constant
from .matching import either_way, function_of, is_filled_with
from .rewriting import Readers, rewrite

MOST_STEPS = 3  # A norm's own weight and bias may come before the step that is moved.


class Modulated(NamedTuple):
    norm: Normalize
    x: Value
    scale: Value
    bias: Value


def modulated(y: Value, readers: Readers, steps: int) -> Modulated | None:
    """The value as a norm times a scale plus a bias, if it is that."""
    if isinstance(norm := y.operator, Normalize) and norm.epilogue is NO_EPILOGUE:
        x, *modulation = y.inputs
        return Modulated(norm, x, *modulation or (constant(1, y.dtype), constant(0, y.dtype)))
    function = function_of(y)
    if not steps or function not in ("multiply", "add"):
        return None
    for inner, operand in either_way(y, function):
        if inner.shape != y.shape or readers[inner] > 1:
            continue
        found = modulated(inner, readers, steps - 1)
        if not found or not found.norm.can_modulate(y, operand):
            continue
        scale, bias = found.scale, found.bias
        if function == "add":
            bias = operand if is_filled_with(bias, 0) else apply("add", bias, operand)
        else:
            scale = operand if is_filled_with(scale, 1) else apply("multiply", scale, operand)
            bias = bias if is_filled_with(bias, 0) else apply("multiply", bias, operand)
        return found._replace(scale=scale, bias=bias)
    return None


def modulate(node: Value, readers: Readers) -> Value | None:
    if not function_of(node) or not node.size or any(x.is_constant for x in node.inputs):
        return None
    if not (found := modulated(node, readers, MOST_STEPS)):
        return None
    channels = (1, node.shape[1]) + (1,) * (node.ndim - 2)
    operands = [
        x if (shape := broadcast_shape(x.shape, channels)) == x.shape else Broadcast(shape)(x)
        for x in (found.scale, found.bias)
    ]
    return changed(found.norm, modulated=True)(found.x, *operands)


def modulate_normalisations(graph: Graph) -> Graph:
    """Runs after the normalisations are recognised, and before any epilogue is filled."""
    return rewrite(graph, modulate)
