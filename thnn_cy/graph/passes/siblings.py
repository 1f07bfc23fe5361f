"""Merges narrow convolutions of one input, such as a detector's heads, so that they fill lanes."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ..convolving import FEWEST_IN_LANES
from ..epilogue import Epilogue
from ..operators.convolution import Convolution
from ..operators.rearranging import Concatenate, Slice
from ..values import Graph, Value
from .linearity import constant_convolution
from .rewriting import substitute

MOST_OUTPUTS = 4 * FEWEST_IN_LANES  # A wider layer wastes too few lanes to gain.


def kinship(node: Value) -> Hashable | None:
    """What a node has in common with those that it can merge with, if there can be any."""
    if not (found := constant_convolution(node)) or node.shape[1] > MOST_OUTPUTS:
        return None
    convolution = found[0]
    plain = convolution.epilogue.is_linear and not convolution.epilogue.residual
    return (node.inputs[0], convolution.windows) if plain and convolution.groups == 1 else None


def vectors(outputs: int) -> int:
    return -(-outputs // FEWEST_IN_LANES)


def merged(family: list[Value]) -> Value:
    """One layer that computes all of theirs."""
    scales, biases = [], []
    for node in family:
        layer = node.operator
        assert isinstance(layer, Convolution)
        epilogue, ones = layer.epilogue, np.ones(node.shape[1], node.dtype)
        windows = layer.windows
        scales.append(ones if epilogue.scale is None else epilogue.scale)
        biases.append(0 * ones if epilogue.bias is None else epilogue.bias)
    scale, bias = np.concatenate(scales), np.concatenate(biases)
    epilogue = Epilogue(None if (scale == 1).all() else scale, bias)
    weight = Concatenate(0)(*(node.inputs[1] for node in family))
    whole = Convolution(windows, epilogue=epilogue)(family[0].inputs[0], weight)
    return replace(whole, label=family[0].label)


def merge_siblings(graph: Graph) -> Graph:
    families: defaultdict[Hashable, list[Value]] = defaultdict(list)
    for node in graph.nodes():
        if key := kinship(node):
            families[key].append(node)
    slices: dict[Value, Value] = {}
    for family in families.values():
        widths = [node.shape[1] for node in family]
        if vectors(sum(widths)) < sum(map(vectors, widths)):
            whole, start = merged(family), 0
            for node, width in zip(family, widths, strict=True):
                slices[node] = node.remade(Slice(1, range(start, start := start + width)), (whole,))
    return substitute(graph, slices)
