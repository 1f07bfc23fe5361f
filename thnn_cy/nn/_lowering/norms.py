"""The rules for normalisations and norms. Like the layers, they survive powers that overflow."""

import itertools
import math
from typing import Any

import numpy as np

from ...graph.operators.elementwise import apply
from ...graph.operators.norms import Normalize
from ...graph.operators.pooling import Pool
from ...graph.operators.reductions import Reduce
from ...graph.values import Value
from .. import _normalization as normalization
from .._arithmetic import MulConstant
from .._lp_pooling import SpatialLPPooling
from .._pairs import CosineDistance, DotProduct, PairwiseDistance
from .._poolings import SpatialAveragePooling
from .._values import expect_rank, expect_table
from .images import windows
from .rules import Fields, affine, cast, lowers, reshape, sliced, squeezed, summed, when_evaluating
from .tables import alike

# A mean that is more deviations than this from 0 is subtracted first, lest the shift cancel digits.
FARTHEST_MEAN = 16


@lowers(
    normalization.BatchNormalization,
    normalization.SpatialBatchNormalization,
    normalization.VolumetricBatchNormalization,
    settings=when_evaluating,
)
def batch_norm(
    layer: Any,
    x: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
) -> Value:
    expect_rank(x, layer.nDim - 1, layer.nDim)
    axis = int(x.ndim == layer.nDim)
    mean, variance = cast(running_mean, np.float64), cast(running_var, np.float64)
    deviation = apply("sqrt", apply("add", variance, layer.eps))
    scale = apply("divide", cast(weight, np.float64) if weight else 1, deviation)
    if (abs(layer.running_mean) < FARTHEST_MEAN * deviation.array).all():
        centring = apply("multiply", mean, scale)
        bias = cast(apply("subtract", cast(bias, np.float64) if bias else 0, centring), x.dtype)
    else:
        x = affine(x, None, apply("negative", running_mean), axis)
    return affine(x, cast(scale, x.dtype), bias, axis)


@lowers(normalization.InstanceNormalization)
def instance_norm(
    layer: Any, x: Value, weight: Value | None = None, bias: Value | None = None
) -> Value:
    expect_rank(x, 3, 4, 5)
    batch = x if x.ndim > 3 else reshape(x, 1, *x.shape)
    if batch.shape[1] != layer.nOutput or math.prod(batch.shape[2:]) == 1:
        raise ValueError(f"input has shape {x.shape}, expected {layer.nOutput} larger planes")
    y = Normalize(tuple(range(2, batch.ndim)), layer.eps)(batch)
    return reshape(affine(y, weight, bias), *x.shape)


def power(x: Value, p: float) -> Value:
    if p in (1, 2):
        return x if p == 1 else apply("multiply", x, x)
    return apply("sqrt", x) if p == 0.5 else apply("power", x, p)


def widened(x: Value, p: float) -> Value:
    """Below a power of 1, an element matters even if its ratio to the peak underflows."""
    return cast(x, np.float64) if p < 1 else x


def divisors(peaks: Value, p: float, eps: float) -> Value:
    """What each norm's elements are divided by, so that their powers stay in range."""
    if eps:
        peaks = apply("maximum", peaks, abs(eps) ** (1 / p))
    usable = apply("logical_and", apply("less", 0, peaks), apply("less", peaks, math.inf))
    return apply("where", usable, peaks, 1)


def roots(sums: Value, units: Value, p: float, eps: float) -> Value:
    """The norms in those units, from the sums of powers in them."""
    if eps:
        floor = power(apply("divide", abs(eps) ** (1 / p), units), p)
        sums = apply("add" if eps > 0 else "subtract", sums, floor)
    return power(sums, 1 / p)


def row_norms(rows: Value, p: float, eps: float) -> tuple[Value, Value, Value]:
    """`Norms` as (rows, norms, units). The first two are in units that keep them in range."""
    if not p > 0:
        raise ValueError(f"p is {p}, expected a positive number")
    rows, last = widened(rows, p), (rows.ndim - 1,)
    peaks = Reduce("max", last)(apply("absolute", rows))
    if p == math.inf:
        units = divisors(peaks, 1, eps)
        norms = apply("divide", apply("add", peaks, eps), units)
        return apply("divide", rows, units), norms, units
    units = divisors(peaks, p, eps)
    rows = apply("divide", rows, units)
    sums = Reduce("sum", last)(power(rows if p == 2 else apply("absolute", rows), p))
    return rows, roots(sums, units, p, eps), units


def normalized(rows: Value, p: float, eps: float) -> Value:
    return cast(apply("divide", *row_norms(rows, p, eps)[:2]), rows.dtype)


@lowers(normalization.Normalize)
def normalize(layer: Any, x: Value) -> Value:
    expect_rank(x, 1, 2)
    return normalized(x, layer.p, layer.eps)


def pair_of_rows(x: list[Value], real: bool = True) -> list[Value]:
    expect_table(x, 2)
    pair = alike(x, real)
    expect_rank(pair[0], 1, 2)
    return [item if item.ndim == 2 else reshape(item, 1, item.size) for item in pair]


def dot(a: Value, b: Value) -> Value:
    return squeezed(Reduce("sum", (1,))(apply("multiply", a, b)), 1)


@lowers(DotProduct)
def dot_product(_: Any, x: list[Value]) -> Value:
    return dot(*pair_of_rows(x, real=False))


@lowers(CosineDistance)
def cosine(_: Any, x: list[Value]) -> Value:
    return dot(*(normalized(rows, 2, 1e-12) for rows in pair_of_rows(x)))


@lowers(PairwiseDistance)
def distance(layer: Any, x: list[Value]) -> Value:
    difference = apply("subtract", *pair_of_rows(x))
    _, norms, units = row_norms(difference, layer.norm, 0)
    return squeezed(cast(apply("multiply", norms, units), difference.dtype), 1)


def stages_as_settings(layer: Any) -> Fields | None:
    """Only a norm of whole windows has a rule. `factor` multiplies the sum under the root."""
    _, pool, *scaling, root = layer.modules
    if type(pool) is not SpatialAveragePooling or pool.padW or pool.padH or pool.ceil_mode:
        return None
    factor = math.prod(each.constant_scalar for each in scaling if type(each) is MulConstant)
    return {name: getattr(pool, name) for name in ("kW", "kH", "dW", "dH")} | {
        "power": layer._power(),
        "factor": factor / (pool.kW * pool.kH if pool.divide else 1),
        "eps": getattr(root, "eps", 0),
    }


@lowers(SpatialLPPooling, settings=stages_as_settings)
def lp_pooling(layer: Any, x: Value) -> Value:
    """Each window is divided by its own peak, so each tap is a term of its own."""
    if isinstance(x, list) or x.dtype.kind != "f":
        raise TypeError("input is a list or holds integers, expected an array of real numbers")
    expect_rank(x, 3, 4)
    if not x.shape[-3]:
        raise ValueError(f"input has shape {x.shape}, which has no planes")
    p, (down, across) = layer.power, windows(layer)
    images = widened(x if x.ndim == 4 else reshape(x, 1, *x.shape), p)
    size = down.outputs(x.shape[-2]), across.outputs(x.shape[-1])
    y = Pool("max", (down, across), size)(apply("absolute", images))
    if p < math.inf:
        units, terms = divisors(y, p, layer.eps), []
        for i, j in itertools.product(range(down.kernel), range(across.kernel)):
            tap = sliced(sliced(images, 2, down.tap(i, size[0])), 3, across.tap(j, size[1]))
            terms.append(power(apply("divide", tap, units), p))
        sums = (
            summed(terms) if layer.factor == 1 else apply("multiply", summed(terms), layer.factor)
        )
        y = apply("multiply", roots(sums, units, p, layer.eps), units)
    return reshape(cast(y, x.dtype), *x.shape[:-2], *size)
