"""Normalisations."""

from typing import Literal

import numpy as np

from ...graph.building.layers import affine, batch_norm, rms_norm
from ...graph.building.shapes import axis_of, broadcast, check_shape, converted, reshaped
from ...graph.operators.checks import float_dtype
from ...graph.operators.elementwise import apply
from ...graph.operators.norms import LocalResponse, Normalize
from ...graph.operators.reductions import Reduce
from ...graph.values import Value
from .common import check_rank
from .reductions import REDUCTIONS
from .registry import Flag, operator

# The statistics are at least as exact as either float32 or float64 asks.
StashType = Literal[1, 11]


def moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The mean and the variance."""
    mean = Reduce("mean", axes)(x)
    centred = apply("subtract", x, mean)
    return mean, Reduce("mean", axes)(apply("multiply", centred, centred))


@operator("BatchNormalization", most_outputs=3)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Flag = 0,
    outputs: int = 1,  # The pickles of release 0.3.0 lack this.
) -> tuple[Value, ...]:
    """Training mode uses the batch's own statistics. Some models standardise weights with it.

    Its other outputs are the running statistics, and before opset 14 they alone ask for it.
    """
    check_rank(x, 1)
    y = x if x.ndim > 1 else reshaped(x, x.size, 1)
    vectors = {"the scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    for name, vector in vectors.items():
        check_shape(name, vector, (y.shape[1],))
    scale, bias, *statistics = (converted(v, float_dtype(x)) for v in vectors.values())
    running = []
    if training_mode or outputs > 1:
        statistics = [reshaped(v, v.size) for v in moments(y, (0, *range(2, y.ndim)))]
        for old, new in zip((mean, variance), statistics, strict=True):
            share = apply("multiply", converted(new, old.dtype), 1 - momentum)
            running.append(apply("add", apply("multiply", old, momentum), share))
    mean, variance = statistics
    return reshaped(batch_norm(y, scale, bias, mean, variance, epsilon), *x.shape), *running


@operator("InstanceNormalization")
def instance_normalization(
    x: Value, scale: Value, bias: Value, /, *, epsilon: float = 1e-5
) -> Value:
    check_rank(x, 3)
    return affine(Normalize(tuple(range(2, x.ndim)), epsilon)(x), scale, bias)


@operator("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    /,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: StashType = 1,
    opset: int,
) -> Value:
    check_rank(x, 2)
    y = Normalize(tuple(range(1, x.ndim)), epsilon, num_groups)(x)
    if opset < 21:  # The scale and the bias have an element for each group.
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (
            reshaped(broadcast(reshaped(vector, num_groups, 1), shape), x.shape[1])
            for vector in (scale, bias)
        )
    return affine(y, scale, bias)


@operator("LayerNormalization", most_outputs=3)
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
    outputs: int,
) -> tuple[Value, ...]:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    y = apply("multiply", Normalize(axes, epsilon)(x), scale)
    y = broadcast(y if bias is None else apply("add", y, bias), x.shape)
    if outputs == 1:
        return (y,)
    mean, variance = moments(x, axes)
    inverse = apply("divide", 1, apply("sqrt", apply("add", variance, epsilon)))
    stash = np.dtype(np.float32 if stash_type == 1 else np.float64)
    return y, converted(mean, stash), converted(inverse, stash)


@operator("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: StashType = 1
) -> Value:
    float_dtype(x)
    y = rms_norm(x, tuple(range(axis_of(axis, x.ndim), x.ndim)), epsilon)
    return broadcast(apply("multiply", converted(y, scale.dtype), scale), x.shape)


@operator("LpNormalization")
def lp_normalization(x: Value, /, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    float_dtype(x)
    norm = REDUCTIONS[f"ReduceL{p}"](x, (axis_of(axis, x.ndim),))
    return apply("divide", x, apply("where", apply("equal", norm, 0), 1, norm))


@operator("LRN")
def lrn(
    x: Value, /, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Value:
    return LocalResponse(size, alpha, beta, bias)(x)
