"""Convolutions, products, attention and normalisations."""

from typing import Any

import numpy as np

from ....graph.building import layers
from ....graph.building.layers import affine, matrix_product
from ....graph.building.shapes import broadcast
from ....graph.operators.checks import float_dtype
from ....graph.operators.convolution import Convolution, TransposedConvolution
from ....graph.operators.elementwise import apply
from ....graph.operators.norms import Normalize
from ....graph.operators.reductions import Softmax
from ....graph.operators.window import Window
from ....graph.values import Value
from ..slots import Slot
from .arithmetic import add, scaled
from .registry import lowers, require
from .shapes import Ints, swap_axes

# With more scores than this, PyTorch's attention is faster, since it never holds them all.
MOST_SCORES = 1 << 20


def per_axis(settings: Ints | int, axes: int) -> Ints:
    settings = (settings,) if isinstance(settings, int) else settings
    return settings * axes if len(settings) == 1 else settings


def windows(axes: int, kernel: Ints, stride: Ints, pad: Any, dilation: Any) -> tuple[Window, ...]:
    settings = (per_axis(each, axes) for each in (kernel, stride, pad, pad, dilation))
    return tuple(Window(*each) for each in zip(*settings, strict=True))


@lowers("convolution")
def convolution(
    _: Slot,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
) -> Value:
    """A weight that only a run knows is better served by the switch."""
    require(weight.is_constant)
    axes = weight.ndim - 2
    sliding = windows(axes, weight.shape[2:], stride, padding, dilation)
    if transposed:
        y = TransposedConvolution(sliding, per_axis(extra, axes), groups)(x, weight)
    else:
        y = Convolution(sliding, groups)(x, weight)
    return affine(y, None, bias)


@lowers("matmul", "mm", "bmm")
def matmul(_: Slot, a: Value, b: Value) -> Value:
    float_dtype(a, b)
    return matrix_product(a, b)


@lowers("linear")
def linear(out: Slot, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return weighted(matmul(out, x, swap_axes(out, weight)), None, bias)


@lowers("addmm", "baddbmm")
def add_matmul(out: Slot, c: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    require(alpha and c.dtype == a.dtype)
    y = scaled(out, matmul(out, a, b), alpha)
    return add(out, y, c, beta) if beta else y


@lowers("scaled_dot_product_attention")
def attention(
    out: Slot,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    require(mask is None and not dropout and not is_causal)
    scores = matmul(out, query, swap_axes(out, key, -1, -2))
    require(scores.size <= MOST_SCORES)
    scores = scaled(out, scores, query.shape[-1] ** -0.5 if scale is None else scale)
    return matmul(out, Softmax(scores.ndim - 1)(scores), value)


def weighted(y: Value, weight: Value | None, bias: Value | None) -> Value:
    """The weight and the bias lie along the last axes."""
    z = y if weight is None else apply("multiply", y, weight)
    return broadcast(z if bias is None else apply("add", z, bias), y.shape)


def normalised(
    first_axes: Ints,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    measures: bool,
    _: float,
    epsilon: float,
    __: bool,
) -> Value:
    """Batch or instance norm. One that updates its running statistics is left to PyTorch."""
    if mean and variance and not measures:
        return layers.batch_norm(x, weight, bias, mean, variance, epsilon)
    require(measures and not mean and not variance)
    return affine(Normalize((*first_axes, *range(2, x.ndim)), epsilon)(x), weight, bias)


lowers("batch_norm")(lambda _, *arguments: normalised((0,), *arguments))
lowers("instance_norm")(lambda _, *arguments: normalised((), *arguments))


@lowers("group_norm")
def group_norm(
    _: Slot,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    __: bool = True,
) -> Value:
    return affine(Normalize(tuple(range(1, x.ndim)), epsilon, groups)(x), weight, bias)


@lowers("layer_norm")
def layer_norm(
    _: Slot,
    x: Value,
    shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    __: bool = True,
) -> Value:
    return weighted(Normalize(tuple(range(x.ndim - len(shape), x.ndim)), epsilon)(x), weight, bias)


@lowers("rms_norm")
def rms_norm(
    _: Slot, x: Value, shape: Ints, weight: Value | None = None, epsilon: float | None = None
) -> Value:
    epsilon = float(np.finfo(float_dtype(x)).eps) if epsilon is None else epsilon
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return weighted(layers.rms_norm(x, axes, epsilon), weight, None)
