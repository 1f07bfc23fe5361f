"""Merges parallel convolutions of one input whose results are added, as in RepVGG and MobileOne."""

from typing import Any, NamedTuple

import numpy as np

from ..epilogue import NO_EPILOGUE
from ..operators.convolution import Convolution
from ..operators.elementwise import apply
from ..operators.window import Window
from ..values import Graph, Value, constant, derived_constant
from ..views import Array
from .epilogues import by_channel
from .linearity import constant_convolution, scaled
from .matching import either_way, function_of
from .rewriting import Readers, rewrite

MOST_STEPS = 4  # A bias, a batch norm's two steps and a factor may follow a layer.


class Branch(NamedTuple):
    """`value * scale + bias`, with an element of each for every channel."""

    value: Value
    scale: Array
    bias: Array


def branch_of(y: Value, readers: Readers) -> Branch:
    """Goes back over the scales and biases that nothing else reads."""
    scale, bias = np.ones(y.shape[1], y.dtype), np.zeros(y.shape[1], y.dtype)
    for _ in range(MOST_STEPS):
        function = function_of(y)
        if function not in ("add", "multiply") or readers[y] > 1:
            break
        for x, operand in either_way(y, function):
            if x.shape == y.shape and (vector := by_channel(operand, y.shape, 1)) is not None:
                break
        else:
            break
        if function == "add":
            y, bias = x, bias + scale * vector
        else:
            y, scale = x, scale * vector
    return Branch(y, scale, bias)


def shared_taps(outer: Window, inner: Window) -> slice | None:
    """The outer window's taps that read what the inner one's do, if it has them all."""
    first, rest = divmod(outer.pad - inner.pad, outer.dilation)
    step, uneven = divmod(inner.dilation, outer.dilation) if inner.kernel > 1 else (1, 0)
    last = first + (inner.kernel - 1) * step
    if outer.stride != inner.stride or rest or uneven or first < 0 or last >= outer.kernel:
        return None
    return slice(first, last + 1, step)


def own_layer(y: Value, readers: Readers) -> tuple[Convolution, Value] | None:
    """A convolution that only its branch reads, and its weight."""
    found = constant_convolution(y) if readers[y] <= 1 else None
    return found if found and found[0].epilogue is NO_EPILOGUE else None


def merged(main: Branch, side: Branch, readers: Readers) -> Value | None:
    """The sum as one layer with the main branch's windows."""
    y = main.value
    if not (found := own_layer(y, readers)):
        return None
    (layer, weight), x = found, y.inputs[0]
    outputs, inputs = weight.shape[:2]
    if side.value is x and (side.scale != 1).any():  # Without a scale, it is a free residual.
        windows = (Window(1),) * len(layer.windows)
        identity = np.tile(np.eye(inputs, dtype=y.dtype), (layer.groups, 1))
        filters = constant(identity.reshape(outputs, inputs, *[1] * len(windows)))
    elif other := own_layer(side.value, readers):
        if side.value.inputs[0] is not x or other[0].groups != layer.groups:
            return None
        windows, filters = other[0].windows, other[1]
    else:
        return None
    taps: list[Any] = list(map(shared_taps, layer.windows, windows))
    if None in taps:
        return None
    total = scaled(weight.array, main.scale)
    total[:, :, *taps] += scaled(filters.array, side.scale)
    bias = main.bias + side.bias
    if not (np.isfinite(total).all() and np.isfinite(bias).all()):
        return None
    y = y.remade(layer, (x, derived_constant(total)))
    return apply("add", y, derived_constant(bias.reshape(outputs, *[1] * len(windows))))


def merge(node: Value, readers: Readers) -> Value | None:
    if function_of(node) != "add" or node.ndim < 3 or node.dtype.kind != "f":
        return None
    if any(x.is_constant or x.shape != node.shape for x in node.inputs):
        return None
    try:
        with np.errstate(all="raise"):  # The merged constants must be in range.
            a, b = (branch_of(x, readers) for x in node.inputs)
            return merged(a, b, readers) or merged(b, a, readers)
    except FloatingPointError:
        return None


def merge_branches(graph: Graph) -> Graph:
    """Runs before any epilogue is filled."""
    return rewrite(graph, merge)
