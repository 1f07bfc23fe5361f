"""The rules for activations, scales and shifts, reductions and the dense layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.operators.checks import broadcast_shape
from ...graph.operators.elementwise import apply, clip
from ...graph.operators.indexing import Gather
from ...graph.operators.matmul import Matmul
from ...graph.operators.rearranging import Transpose
from ...graph.operators.reductions import Reduce, Softmax
from ...graph.operators.row_numbers import RowNumbers
from ...graph.sizes import checking
from ...graph.values import Value
from .. import _activations as activations
from .. import _arithmetic as arithmetic
from .._connected import Linear
from .._dropout import Dropout, SpatialDropout, VolumetricDropout
from .._models import InplaceClip01
from .._module import Module
from .._sparse import LookupTable
from .._values import expect_rank
from .rules import Fields, affine, cast, lowers, reshape, sliced, squeezed, when_evaluating

FORMULAS: dict[type[Module], Callable[[Any, Value], Value]] = {
    activations.Abs: lambda _, x: apply("absolute", x),
    activations.ELU: lambda layer, x: apply("elu", x, layer.alpha),
    activations.LeakyReLU: lambda layer, x: apply("leaky", x, layer.negval),
    activations.LogSigmoid: lambda _, x: apply("negative", apply("softplus", apply("negative", x))),
    activations.Sigmoid: lambda _, x: apply("sigmoid", x),
    activations.Sqrt: lambda layer, x: apply("sqrt", apply("add", x, layer.eps)),
    activations.Square: lambda _, x: apply("multiply", x, x),
    activations.Tanh: lambda _, x: apply("tanh", x),
    arithmetic.Exp: lambda _, x: apply("exp", x),
    arithmetic.Log: lambda _, x: apply("log", x),
    arithmetic.MulConstant: lambda layer, x: apply("multiply", x, layer.constant_scalar),
    arithmetic.Power: lambda layer, x: apply("power", x, layer.pow),
    arithmetic.SoftSign: lambda _, x: apply("divide", x, apply("add", apply("absolute", x), 1)),
    InplaceClip01: lambda _, x: clip(x, 0, 1),
}
for kind, formula in FORMULAS.items():
    lowers(kind)(formula)


@lowers(activations.Threshold, activations.ReLU)
def threshold(layer: Any, x: Value) -> Value:
    if layer.threshold == layer.val:
        return apply("maximum", x, layer.val)
    return apply("where", apply("less_equal", x, layer.threshold), layer.val, x)


@lowers(activations.HardTanh, activations.Clamp, activations.ReLU6)
def hard_tanh(layer: Any, x: Value) -> Value:
    return clip(x, layer.min_val, layer.max_val)


@lowers(activations.RReLU, settings=when_evaluating)
def mean_slope(layer: Any, x: Value) -> Value:
    return apply("leaky", x, (layer.lower + layer.upper) / 2)


@lowers(activations.PReLU)
def learned_slopes(layer: Any, x: Value, weight: Value) -> Value:
    planes = x.shape[x.ndim > 1] if layer.nOutputPlane else 1
    return apply("leaky", x, reshape(weight, planes, *[1] * (x.ndim - 2)))


@lowers(activations.HardShrink)
def hard_shrink(layer: Any, x: Value) -> Value:
    return apply("where", apply("less_equal", apply("absolute", x), getattr(layer, "lambda")), 0, x)


@lowers(activations.SoftShrink)
def soft_shrink(layer: Any, x: Value) -> Value:
    limit = getattr(layer, "lambda")
    return apply("subtract", x, clip(x, -limit, limit))


@lowers(activations.SoftPlus)
def soft_plus(layer: Any, x: Value) -> Value:
    if layer.beta == 1 and np.exp(-layer.threshold) < np.finfo(x.dtype).eps:
        return apply("softplus", x)  # The threshold makes no difference.
    scaled = apply("multiply", x, layer.beta)
    smooth = apply("divide", apply("softplus", scaled), layer.beta)
    # The limit of 100 keeps x where its product with beta overflows.
    return apply("where", apply("less", min(layer.threshold, 100), scaled), x, smooth)


@lowers(arithmetic.TanhShrink)
def tanh_shrink(_: Any, x: Value) -> Value:
    """Near 0 the difference would cancel, so it comes from the layer's continued fraction."""
    tanh, squares = apply("tanh", x), apply("multiply", x, x)
    fraction = apply("divide", squares, 15)
    for odd in range(13, 1, -2):
        fraction = apply("divide", squares, apply("add", fraction, odd))
    small = apply("less", squares, 0.25)
    return apply("where", small, apply("multiply", tanh, fraction), apply("subtract", x, tanh))


@lowers(activations.GatedLinearUnit)
def gated(layer: Any, x: Value) -> Value:
    axis = layer._axis(x)
    if axis < 0 or x.shape[axis] % 2:
        raise ValueError(f"input has shape {x.shape}, expected an even length along axis {axis}")
    half = x.shape[axis] // 2
    gates = apply("sigmoid", sliced(x, axis, slice(half, None)))
    return apply("multiply", sliced(x, axis, slice(half)), gates)


@lowers(activations.SoftMax, activations.SpatialSoftMax, activations.SoftMin)
@lowers(activations.LogSoftMax, activations.SpatialLogSoftMax)
def soft_max(layer: Any, x: Value) -> Value:
    expect_rank(x, 1, 2, 3, 4)
    if isinstance(layer, activations.SoftMin):
        x = apply("negative", x)
    return Softmax(1 - x.ndim % 2, isinstance(layer, activations.LogSoftMax))(x)


@lowers(Dropout, SpatialDropout, VolumetricDropout, settings=when_evaluating)
def dropout(layer: Any, x: Value) -> Value:
    return x if layer.v2 or not layer.p else apply("multiply", x, 1 - layer.p)


def constant_to_add(layer: Any) -> Fields:
    """A number is an array too, which takes the dtype of the input."""
    return {"constant_scalar": np.asarray(layer.constant_scalar)}


@lowers(arithmetic.AddConstant, settings=constant_to_add)
def add_constant(_: Any, x: Value, constant_scalar: Value) -> Value:
    with checking():
        if broadcast_shape(x.shape, shape := constant_scalar.shape) != x.shape:
            raise ValueError(f"cannot add a constant of shape {shape} to {x.shape}")
    return apply("add", x, cast(constant_scalar, x.dtype))


@lowers(arithmetic.CMul, arithmetic.Mul)
def scale(layer: Any, x: Value, weight: Value) -> Value:
    return apply("multiply", x, reshape(weight, *arithmetic.fitted(layer.weight, x).shape))


@lowers(arithmetic.CAdd, arithmetic.Add)
def shift(layer: Any, x: Value, bias: Value) -> Value:
    return apply("add", x, reshape(bias, *arithmetic.fitted(layer.bias, x).shape))


@lowers(arithmetic.Sum, arithmetic.Mean)
def total(layer: Any, x: Value) -> Value:
    axis = layer._axis(x)
    y = Reduce("mean" if layer.sizeAverage else "sum", (axis,))(x)
    return squeezed(y, axis) if layer.squeeze else y


@lowers(arithmetic.Max, arithmetic.Min)
def extreme(layer: Any, x: Value) -> Value:
    axis = layer._axis(x)
    if not x.shape[axis]:
        raise ValueError(f"axis {axis} of {x.shape} is empty")
    return squeezed(Reduce("min" if isinstance(layer, arithmetic.Min) else "max", (axis,))(x), axis)


@lowers(Linear, packs_weight=True)
def linear(_: Any, x: Value, weight: Value, bias: Value | None = None) -> Value:
    expect_rank(x, 1, 2)
    rows = x if x.ndim == 2 else reshape(x, 1, x.size)
    y = affine(Matmul()(rows, Transpose((1, 0))(weight)), None, bias)
    return y if x.ndim == 2 else reshape(y, y.size)


def rows_within_norm(layer: LookupTable) -> Fields:
    """With `maxNorm` all the rows are scaled down at once, in a table of their own."""
    if layer.maxNorm is None:
        return {}
    twin = layer._of(layer.__getstate__() | {"weight": layer.weight.copy()})
    twin._renorm(np.arange(len(twin.weight)))
    return {"weight": twin.weight, "maxNorm": None}


@lowers(LookupTable, settings=rows_within_norm)
def lookup(_: Any, x: Value, weight: Value) -> Value:
    expect_rank(x, 1, 2)
    return Gather(0)(weight, RowNumbers(weight.shape[0])(x))
