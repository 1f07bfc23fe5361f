"""Folds an exported graph's batch norms into the layers before them, as inference allows."""

from typing import Any

import numpy as np

from ..graph.operators.convolution import Convolution, TransposedConvolution
from ..graph.operators.portable import BatchNorm, Biased, Linear
from ..graph.passes.rewriting import Readers, rewrite
from ..graph.portable import Portable, Weight
from ..graph.sizes import checking
from ..graph.values import Operator, Value, placeholder
from ..graph.views import Array


def scaled_outputs(layer: Operator, weight: Array, scale: Array) -> Array:
    """Within a group, a transposed convolution has its outputs along the weight's second axis."""
    if isinstance(layer, TransposedConvolution):
        filters = weight.reshape(layer.groups, -1, weight.shape[1], weight[0, 0].size)
        return (filters * scale.reshape(layer.groups, 1, -1, 1)).reshape(weight.shape)
    return (weight.T * scale).T


def fold_batch_norms(portable: Portable) -> Portable:
    """A weight that several layers share stays as it is, so that it is stored once."""
    weights = dict(portable.weights)

    def own(value: Value, readers: Readers) -> Any:
        owner = portable.owner(value)
        if not owner or readers[value] > 1 or readers[owner] > 1:
            return None
        return weights[owner].array.reshape(value.shape).astype(np.float64)

    def added(name: str, array: Array, like: Value) -> Value:
        value = placeholder(array.shape, like.dtype)
        weights[value] = Weight(name, array.astype(like.dtype), True)
        return value

    def rule(node: Value, readers: Readers) -> Value | None:
        if not isinstance(node.operator, BatchNorm) or readers[y := node.inputs[0]] > 1:
            return None
        layer = y.operator.layer if isinstance(y.operator, Biased) else y.operator
        if not isinstance(layer, Convolution | TransposedConvolution | Linear):
            return None
        given = [own(value, readers) for value in (*y.inputs[1:], *node.inputs[1:])]
        if any(array is None for array in given):
            return None
        weight, *arrays = given
        bias = arrays.pop(0) if isinstance(y.operator, Biased) else 0
        mean, variance, gain, shift = (*arrays, 1, 0)[:4]
        scale = gain / np.sqrt(variance + node.operator.epsilon)
        name = portable.layers[y.label]
        weight = added(f"{name}.weight", scaled_outputs(layer, weight, scale), y)
        bias = added(f"{name}.bias", (bias - mean) * scale + shift, y)
        return y.remade(Biased(layer), (y.inputs[0], weight, bias))

    with checking(), np.errstate(all="ignore"):
        return portable._replace(graph=rewrite(portable.graph, rule), weights=weights)
