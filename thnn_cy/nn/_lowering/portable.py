"""An export's rules for the layers whose compiled form would lose something.

That is their behaviour in training, their gradient, or their meaning at another size. The norms are
here because other frameworks expect Torch7's short formulas, without our guards against overflow.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...graph.operators import portable
from ...graph.operators.elementwise import apply, clip
from ...graph.operators.grid_sampling import GridSample
from ...graph.operators.reductions import Reduce
from ...graph.sizes import Size, example_of
from ...graph.values import Value, constant
from ...graph.views import Shape
from .. import _normalization as normalization
from .. import _poolings as poolings
from .. import _resizing as resizing
from .._activations import RReLU
from .._arithmetic import GradientReversal
from .._dropout import Dropout, SpatialDropout, VolumetricDropout
from .._models import InplaceClip01
from .._pairs import CosineDistance, PairwiseDistance
from .._shapes import PixelShuffle, View
from .._sparse import LookupTable
from .._values import expect_rank
from .images import on_batches, sampler
from .norms import dot, pair_of_rows, power
from .rules import affine, cast, exports, reshape, sliced, squeezed

WEIGHTS_ERROR = 2.0**-18  # The 16 weights of a bicubic sample add up to 1 within this in float32.


def as_batch(x: Value, rank: int) -> Value:
    expect_rank(x, rank - 1, rank)
    return x if x.ndim == rank else reshape(x, 1, *x.shape)


def scaled(norm: portable.PerChannel, *inputs: Value, weight: Any, bias: Any) -> Value:
    return norm(*inputs, weight, bias) if weight and bias else affine(norm(*inputs), weight, bias)


@exports(
    normalization.BatchNormalization,
    normalization.SpatialBatchNormalization,
    normalization.VolumetricBatchNormalization,
)
def batch_norm(
    layer: Any,
    x: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
) -> Value:
    norm, batch = (
        portable.BatchNorm(float(layer.eps), float(layer.momentum)),
        as_batch(x, layer.nDim),
    )
    y = scaled(norm, batch, running_mean, running_var, weight=weight, bias=bias)
    return reshape(y, *x.shape)


@exports(normalization.InstanceNormalization)
def instance_norm(
    layer: Any, x: Value, weight: Value | None = None, bias: Value | None = None
) -> Value:
    if (batch := as_batch(x, 5 if x.ndim > 4 else 4)).shape[1] != layer.nOutput:
        raise ValueError(f"input has shape {x.shape}, expected {layer.nOutput} planes")
    y = scaled(portable.InstanceNorm(layer.eps), batch, weight=weight, bias=bias)
    return reshape(y, *x.shape)


@exports(Dropout, SpatialDropout, VolumetricDropout)
def dropout(layer: Any, x: Value) -> Value:
    if not layer.p:
        return x
    axes = getattr(layer, "_axes", 0)
    batch = as_batch(x, axes + 2) if axes else x
    y = reshape(portable.Dropout(layer.p, axes, layer.stochastic_inference)(batch), *x.shape)
    return y if layer.v2 else apply("multiply", y, 1 - layer.p)


@exports(RReLU)
def random_slopes(layer: Any, x: Value) -> Value:
    return portable.RandomLeaky(layer.lower, layer.upper)(x)


@exports(GradientReversal)
def reversal(layer: Any, x: Value) -> Value:
    return portable.Surrogate(-getattr(layer, "lambda"))(x, x)


@exports(InplaceClip01)
def transparent_clip(_: Any, x: Value) -> Value:
    return portable.Surrogate(1)(clip(x, 0, 1), x)


@exports(LookupTable)
def lookup(layer: Any, x: Value, weight: Value) -> Value:
    expect_rank(x, 1, 2)
    padding = layer.paddingValue if 0 <= layer.paddingValue < weight.shape[0] else None
    limit = None if layer.maxNorm is None else float(layer.maxNorm)
    settings = padding, limit, float(layer.normType or 2), bool(layer.shouldScaleGradByFreq)
    return portable.Embedding(*settings)(cast(x, np.int64), weight)


@exports(resizing.SpatialUpSamplingNearest, resizing.VolumetricUpSamplingNearest)
@on_batches
def nearest(layer: Any, x: Value, _: Shape) -> Value:
    return portable.Resize("nearest", layer.scale_factor)(x) if layer.scale_factor > 1 else x


@exports(resizing.SpatialUpSamplingBilinear, resizing.VolumetricUpSamplingTrilinear)
@on_batches
def linear(layer: Any, x: Value, _: Shape) -> Value:
    target = layer.scale_factor or tuple(getattr(layer, name) for name in layer._sizes)
    return portable.Resize("linear", target, bool(layer.align_corners))(x)


@exports(poolings.SpatialAdaptiveAveragePooling, poolings.SpatialAdaptiveMaxPooling)
@on_batches
def adaptive_pooling(layer: Any, x: Value, _: Shape) -> Value:
    kind: Any = "max" if isinstance(layer, poolings.Maxima) else "mean"
    return portable.AdaptivePool(kind, (layer.H, layer.W))(x)


@exports(View)
def view(layer: Any, x: Value) -> Value:
    """A view that keeps the example's samples apart must not cut larger ones into a batch."""
    shape = layer._shape(x)
    rows, samples = shape[0], x.shape[0]
    if isinstance(rows, Size) and rows.example == example_of([samples])[0] and rows != samples:
        rows.refuse()
    return reshape(x, *shape)


@exports(PixelShuffle)
def pixel_shuffle(layer: Any, x: Value) -> Value:
    y = portable.PixelShuffle(layer.upscaleFactor)(as_batch(x, 4))
    return y if x.ndim == 4 else squeezed(y, 0)


def norms(x: Value, axis: int, p: float, eps: float = 0) -> Value:
    """The p-norms along an axis, which stays, with `eps` added under the root."""
    if not p > 0:
        raise ValueError(f"p is {p}, expected a positive number")
    sizes = x if p == 2 else apply("absolute", x)
    kind: Any = "max" if p == math.inf else "sum"
    p = 1 if p == math.inf else p
    sums = Reduce(kind, (axis,))(power(sizes, p))
    return power(apply("add", sums, eps) if eps else sums, 1 / p)


def normalized(rows: Value, p: float, eps: float) -> Value:
    return apply("divide", rows, norms(rows, rows.ndim - 1, p, eps))


@exports(normalization.Normalize)
def normalize(layer: Any, x: Value) -> Value:
    expect_rank(x, 1, 2)
    return normalized(x, layer.p, layer.eps)


@exports(CosineDistance)
def cosine(_: Any, x: list[Value]) -> Value:
    return dot(*(normalized(rows, 2, 1e-12) for rows in pair_of_rows(x)))


@exports(PairwiseDistance)
def distance(layer: Any, x: list[Value]) -> Value:
    return squeezed(norms(apply("subtract", *pair_of_rows(x)), 1, layer.norm), 1)


@exports(resizing.SpatialGridSamplerBilinear, resizing.VolumetricGridSamplerBilinear)
def standard_sampler(layer: Any, table: list[Value]) -> Value:
    """Other frameworks have neither coordinates in pixels nor a fill."""
    (x, grid), own = table, sampler(layer, table).operator
    assert isinstance(own, GridSample)
    if not math.isfinite(own.fill):
        raise ValueError(f"fill is {own.fill}, expected a finite number in an export")
    if own.in_pixels:
        if own.mode == "nearest":  # The division below would move a tie to either side.
            grid = apply("rint", grid)
        own = replace(own, align_corners=own.align_corners and own.padding_mode == "reflection")
        spans = np.maximum([int(n) - own.align_corners for n in x.shape[:1:-1]], 1)
        from_edge = grid if own.align_corners else apply("add", grid, 0.5)
        grid = apply("subtract", apply("multiply", from_edge, constant(2 / spans, grid.dtype)), 1)
    standard = replace(own, in_pixels=False, fill=0)
    if not own.fill:
        return standard(x, grid)
    # The fill has the weight that zero padding loses. Inside the image that is only the weights'
    # rounding error, which is dropped because a large fill would magnify it.
    ones = apply("power", sliced(x, 1, slice(1)), 0)
    lost = apply("subtract", 1, standard(ones, grid))
    is_inside = apply("less", apply("absolute", lost), WEIGHTS_ERROR)
    outside = apply("where", is_inside, 0, lost)
    return apply("add", standard(x, grid), apply("multiply", outside, own.fill))
