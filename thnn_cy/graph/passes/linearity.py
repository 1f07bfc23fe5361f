"""Rewrites that save a convolution work because it is linear. They follow the epilogues' fusion."""

import functools
import math
from dataclasses import fields
from typing import Any

import numpy as np

from ..convolving import FEWEST_IN_LANES
from ..epilogue import Epilogue
from ..operators.convolution import Convolution, TransposedConvolution
from ..operators.elementwise import Elementwise
from ..operators.pooling import Pool
from ..operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from ..operators.sampling import Resample
from ..operators.window import Window
from ..values import Graph, Value, changed, derived_constant
from ..views import Array
from .rewriting import Readers, rewrite

# A scale costs as much as one term of a sum. In a longer sum it is not worth a copy of the weight.
LONGEST_SCALED = 128
# With fewer channels, a product saves less than it costs to resample its result.
FEWEST_MOVED = 32
LARGEST_MERGED = 1 << 28  # The multiplications that merging two weights may take.


def constant_convolution(node: Value) -> tuple[Convolution, Value] | None:
    if isinstance(node.operator, Convolution) and node.size and node.inputs[1].is_constant:
        return node.operator, node.inputs[1]
    return None


def is_pointwise(convolution: Convolution) -> bool:
    return convolution.groups == 1 and all(w[:4] == (1, 1, 0, 0) for w in convolution.windows)


def scaled(weight: Array, scale: Array | None) -> Array:
    return weight if scale is None else weight * scale.reshape(-1, *[1] * (weight.ndim - 1))


def plus_product(term: Array | None, matrix: Array, operand: Array) -> Array:
    """term + matrix @ operand, along the operand's first axis, rounded once."""
    product = np.tensordot(matrix.astype(np.float64), operand, 1) + (0 if term is None else term)
    if not np.isfinite(product).all():
        raise FloatingPointError
    return product.astype(operand.dtype)


def fold_scale(node: Value, _: Readers) -> Value | None:
    """Moves an epilogue's scale into a short filter."""
    if not (found := constant_convolution(node)):
        return None
    convolution, weight = found
    if convolution.epilogue.scale is None or math.prod(weight.shape[1:]) > LONGEST_SCALED:
        return None
    folded = derived_constant(scaled(weight.array, convolution.epilogue.scale))
    convolution = changed(convolution, epilogue=changed(convolution.epilogue, scale=None))
    return node.remade(convolution, (node.inputs[0], folded, *node.inputs[2:]))


def fold_affine(node: Value, readers: Readers) -> Value | None:
    """Moves the scale and bias that follow one layer's activation into the next 1x1 layer."""
    x = node.inputs[0]
    if not (found := constant_convolution(node)) or not isinstance(x.operator, Convolution):
        return None
    convolution, before = found[0], x.operator.epilogue
    if before.output_scale is None and before.output_bias is None:
        return None
    if readers[x] > 1 or before.residual == "after" or not is_pointwise(convolution):
        return None
    epilogue, weight = convolution.epilogue, found[1].array
    if before.output_bias is not None:
        filters = scaled(weight, epilogue.scale).reshape(weight.shape[:2])
        epilogue = changed(epilogue, bias=plus_product(epilogue.bias, filters, before.output_bias))
    if before.output_scale is not None:
        weight = scaled(weight.swapaxes(0, 1), before.output_scale).swapaxes(0, 1)
    plain = changed(x.operator, epilogue=changed(before, output_scale=None, output_bias=None))
    folded = changed(convolution, epilogue=epilogue)
    return folded(plain(*x.inputs), derived_constant(weight), *node.inputs[2:])


def merge_pointwise(node: Value, readers: Readers) -> Value | None:
    """Merges a 1x1 layer into a layer with no activation, unless that is a bottleneck."""
    x = node.inputs[0]
    if not ((outer := constant_convolution(node)) and (inner := constant_convolution(x))):
        return None
    (second, mixing), (first, filters) = outer, inner
    if readers[x] > 1 or not is_pointwise(second) or first.groups > 1:
        return None
    if not first.epilogue.is_linear or first.epilogue.residual:
        return None
    size = mixing.shape[0] * math.prod(filters.shape[1:])
    if size >= mixing.size + filters.size or size * filters.shape[0] > LARGEST_MERGED:
        return None
    matrix = scaled(mixing.array, second.epilogue.scale).reshape(mixing.shape[:2])
    weight = plus_product(None, matrix, scaled(filters.array, first.epilogue.scale))
    bias = second.epilogue.bias
    if first.epilogue.bias is not None:
        bias = plus_product(bias, matrix, first.epilogue.bias)
    merged = changed(first, epilogue=changed(second.epilogue, scale=None, bias=bias))
    return merged(x.inputs[0], derived_constant(weight), *node.inputs[2:])


def enlarges(value: Value) -> bool:
    """Whether a node spreads each channel of a smaller image over at least twice the positions."""
    if isinstance(value.operator, Resample):
        spatial = all(taps.axis > 1 for taps in value.operator.taps)
    else:
        spatial = isinstance(value.operator, Broadcast) and value.inputs[0].ndim == value.ndim
    if not spatial or value.shape[1] < FEWEST_MOVED:
        return False
    return value.inputs[0].shape[:2] == value.shape[:2] and 2 * value.inputs[0].size <= value.size


def mix_before_enlarging(node: Value, _: Readers) -> Value | None:
    """Turns mix(enlarge(a) joined to b) into enlarge(mix(a)) + mix(b), as in a feature pyramid."""
    if not (found := constant_convolution(node)) or node.inputs[0].operator != Concatenate(1):
        return None
    convolution, (x, weight, *residual) = found[0], node.inputs
    if residual or not is_pointwise(convolution):
        return None
    mix = changed(convolution, epilogue=Epilogue(scale=convolution.epilogue.scale))
    parts = [(part, place.indices) for part, place in Concatenate(1).parts(x) if part.size]
    # One part has to stay, for a layer that applies the epilogue.
    moved = [(part, channels) for part, channels in parts if enlarges(part)][: len(parts) - 1]
    if not moved:
        return None
    terms = []
    for large, channels in moved:
        enlarge = large.operator if isinstance(large.operator, Resample) else Broadcast(node.shape)
        terms.append(enlarge(mix(large.inputs[0], Slice(1, channels)(weight))))
    kept = [(part, Slice(1, place)(weight)) for part, place in parts if (part, place) not in moved]
    rest = [Concatenate(1)(*each) if len(each) > 1 else each[0] for each in zip(*kept, strict=True)]
    adding = changed(convolution, epilogue=changed(convolution.epilogue, residual="before"))
    return adding(*rest, functools.reduce(Elementwise("add"), terms))


def average_before_mixing(node: Value, readers: Readers) -> Value | None:
    """Turns average(mix(x)) into mix(average(x)), as in a DenseNet's transitions."""
    pool, y = node.operator, node.inputs[0]
    assert isinstance(pool, Pool)
    if not (found := constant_convolution(y)) or readers[y] > 1:
        return None
    mix, (x, weight, *residual) = found[0], y.inputs
    if residual or not is_pointwise(mix) or not mix.epilogue.is_linear:
        return None
    # A window's weights must add up to 1, or it would change the bias.
    padded = any(window.pad or window.pad_end for window in pool.windows)
    keeps_bias = pool.kind == "mean" or (pool.kind == "padded mean" and not padded)
    pays = y.shape[1] >= FEWEST_MOVED and 2 * node.size <= y.size
    return mix(pool(x), weight) if keeps_bias and pays and pool.always_meets(y.shape) else None


def unfold_transposed(node: Value, _: Readers) -> Value | None:
    """Spells a transposed layer whose windows tile its output as a 1x1 layer and a shuffle.

    With few outputs, their taps then fill the lanes that would be empty. And an input of one pixel,
    as a generator has, then takes one product instead of one for each tap.
    """
    layer = node.operator
    if not isinstance(layer, TransposedConvolution):
        return None
    lone = math.prod(node.inputs[0].shape[2:]) == 1
    tiles = all(w == Window(w.kernel, w.stride if lone else w.kernel) for w in layer.windows)
    if not tiles or any(layer.extra) or layer.groups > 1 or layer.epilogue.residual:
        return None
    if node.shape[1] >= FEWEST_IN_LANES and not lone:
        return None
    x, weight = node.inputs
    axes, kernel = x.ndim - 2, weight.shape[2:]
    arrays: dict[str, Any] = {
        field.name: array.repeat(math.prod(kernel))
        for field in fields(Epilogue)
        if isinstance(array := getattr(layer.epilogue, field.name), np.ndarray)
    }
    rows = Transpose((1, 0))(Reshape((x.shape[1], weight.size // x.shape[1]))(weight))
    mix = Convolution((Window(1),) * axes, epilogue=changed(layer.epilogue, **arrays))
    y = mix(x, Reshape(rows.shape + (1,) * axes)(rows))
    y = Reshape(node.shape[:2] + kernel + x.shape[2:])(y)
    order = (axis + offset for axis in range(2, 2 + axes) for offset in (axes, 0))
    return Reshape(node.shape)(Transpose((0, 1, *order))(y))


RULES = (fold_affine, merge_pointwise, mix_before_enlarging, unfold_transposed, fold_scale)


def use_linearity(graph: Graph) -> Graph:
    def rule(node: Value, readers: Readers) -> Value | None:
        if isinstance(node.operator, Pool):
            return average_before_mixing(node, readers)
        if not isinstance(node.operator, Convolution | TransposedConvolution):
            return None
        for rewritten in RULES:
            try:
                with np.errstate(all="raise"):  # A new weight must be in range.
                    node = rewritten(node, readers) or node
            except FloatingPointError:
                continue
        return node

    return rewrite(graph, rule)
