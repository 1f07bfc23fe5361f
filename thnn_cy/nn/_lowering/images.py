"""The rules for the layers over sequences, images and volumes."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ...graph.building.resizing import adaptive_taps
from ...graph.operators.convolution import Convolution, TransposedConvolution
from ...graph.operators.elementwise import apply
from ...graph.operators.grid_sampling import GridSample
from ...graph.operators.indexing import Gather, Pad, PadMode
from ...graph.operators.local import LocallyConnected
from ...graph.operators.norms import LocalResponse
from ...graph.operators.pooling import Pool, Unpool
from ...graph.operators.rearranging import Transpose
from ...graph.operators.reductions import Reduce
from ...graph.operators.sampling import Resample, Taps
from ...graph.operators.window import Window
from ...graph.sizes import Size, checking
from ...graph.source import LOWERINGS, Lowering
from ...graph.values import Value, constant
from ...graph.views import Shape
from .. import _connected as connected
from .. import _convolutions as convolutions
from .. import _poolings as poolings
from .. import _resizing as resizing
from .._layer import given
from .._local import SpatialConvolutionLocal, TemporalConvolutionLocal, VolumetricConvolutionLocal
from .._normalization import SpatialCrossMapLRN
from .._values import Array, each, expect_rank
from .rules import Fields, affine, lowers, no_samples, reshape, squeezed
from .shapes import framed

UNPOOLING = "nn.Unpooling"
# A connection table becomes a convolution of a copy of each connection's plane. It runs as it is if
# those would outnumber its input and output planes by more than this factor.
MOST_COPIES = 8
BORDERS: dict[type[resizing.Sides], PadMode] = {
    resizing.SpatialReflectionPadding: "reflect",
    resizing.SpatialReplicationPadding: "edge",
    resizing.SpatialCircularPadding: "wrap",
}


def letters(layer: Any) -> str:
    """Torch7's names for the spatial axes of a layer, in memory order."""
    name = layer.torch_name
    return "THW" if "Volumetric" in name else "W" if "Temporal" in name else "HW"


def windows(layer: Any) -> tuple[Window, ...]:
    def along(axis: str) -> Window:
        pad, dilation = getattr(layer, f"pad{axis}", 0), getattr(layer, f"dilation{axis}", 1)
        end = given(getattr(layer, f"padEnd{axis}", None), pad)
        return Window(getattr(layer, f"k{axis}"), getattr(layer, f"d{axis}"), pad, end, dilation)

    return tuple(map(along, letters(layer)))


def kernel(layer: Any) -> Shape:
    return tuple(window.kernel for window in windows(layer))


def on_batches(rule: Callable[..., Value]) -> Callable[..., Value]:
    """Gives a rule its input as (N, C, *axes), and then the output's size along those axes.

    That size has None where the input's length is free, as it may be in an export.
    """

    def lower(layer: Any, x: Value, **weights: Value) -> Value:
        rank = len(letters(layer)) + 2
        expect_rank(x, rank - 1, rank)
        batch = x if x.ndim == rank else reshape(x, 1, *x.shape)
        sized = layer.updateOutput(no_samples(batch.shape[1:], x.dtype)).shape
        pairs = zip(batch.shape, sized, strict=True)
        shape = tuple(None if isinstance(length, Size) else n for length, n in pairs)
        if rank == 3 and not getattr(layer, "featFirst", False):
            swap = Transpose((0, 2, 1))
            y = swap(rule(layer, swap(batch), shape[1:2], **weights))
        else:
            y = rule(layer, batch, shape[2:], **weights)
        return y if x.ndim == rank else squeezed(y, 0)

    return lower


def pool(kind: Any, layer: Any, x: Value, size: Shape) -> Value:
    def outputs(window: Window, length: int) -> int:
        with checking():
            return (window.ceiled() if getattr(layer, "ceil_mode", 0) else window).outputs(length)

    axes = zip(windows(layer), x.shape[2:], size, strict=True)
    size = tuple(outputs(window, length) if n is None else n for window, length, n in axes)
    return Pool(kind, windows(layer), size)(x)


def unless_forced(layer: Any) -> Fields | None:
    """A convolution that was given an algorithm keeps it."""
    return {} if layer.algorithm is None else None


def as_filters(weight: Value, count: int, layer: Any) -> Value:
    return reshape(weight, count, weight.size // count // prod(kernel(layer)), *kernel(layer))


@lowers(
    convolutions.SpatialConvolution,
    convolutions.SpatialConvolutionMM,
    convolutions.SpatialDilatedConvolution,
    convolutions.VolumetricConvolution,
    convolutions.VolumetricDilatedConvolution,
    settings=unless_forced,
    packs_weight=True,
)
@on_batches
def convolution(layer: Any, x: Value, _: Shape, weight: Value, bias: Value | None = None) -> Value:
    filters = as_filters(weight, weight.shape[0], layer)
    return affine(Convolution(windows(layer), layer.groups)(x, filters), None, bias)


@lowers(
    convolutions.SpatialFullConvolution,
    convolutions.VolumetricFullConvolution,
    settings=unless_forced,
)
@on_batches
def transposed(layer: Any, x: Value, _: Shape, weight: Value, bias: Value | None = None) -> Value:
    extra = tuple(getattr(layer, f"adj{axis}") for axis in letters(layer))
    return affine(TransposedConvolution(windows(layer), extra, layer.groups)(x, weight), None, bias)


@lowers(convolutions.SpatialDepthWiseConvolution, settings=unless_forced)
@on_batches
def depthwise(layer: Any, x: Value, _: Shape, weight: Value, bias: Value | None = None) -> Value:
    """The parameters are (multiplier, planes, ...), and the output's planes the other way round."""
    multiplier, planes = weight.shape[0], x.shape[1]
    filters = Transpose((1, 0, 2, 3))(as_filters(weight, multiplier, layer))
    y = Convolution(windows(layer), planes)(x, as_filters(filters, planes * multiplier, layer))
    return affine(y, None, bias and Transpose((1, 0))(bias))


@lowers(convolutions.TemporalConvolution, settings=unless_forced, packs_weight=True)
@on_batches
def temporal(layer: Any, x: Value, _: Shape, weight: Value, bias: Value | None = None) -> Value:
    filters = Transpose((0, 2, 1))(reshape(weight, weight.shape[0], layer.kW, x.shape[1]))
    return affine(Convolution(windows(layer))(x, filters), None, bias)


@lowers(convolutions.TemporalRowConvolution)
@on_batches
def temporal_rows(
    layer: Any, x: Value, _: Shape, weight: Value, bias: Value | None = None
) -> Value:
    return affine(Convolution(windows(layer), x.shape[1])(x, weight), None, bias)


@lowers(SpatialConvolutionLocal, TemporalConvolutionLocal, VolumetricConvolutionLocal)
@on_batches
def local(layer: Any, x: Value, size: Shape, weight: Value, bias: Value) -> Value:
    filters = reshape(weight, *size, bias.size // prod(size), x.shape[1], *kernel(layer))
    if len(size) == 1 and not layer.featFirst:
        bias = Transpose((1, 0))(bias)
    return LocallyConnected(windows(layer))(
        x, filters, reshape(bias, filters.shape[len(size)], *size)
    )


def unless_crowded(layer: Any) -> Fields | None:
    most = np.unique(layer.connTable[:, 1], return_counts=True)[1].max(initial=0)
    planes = layer.nInputPlane + layer.nOutputPlane
    return {} if most * layer.nOutputPlane <= MOST_COPIES * planes else None


@lowers(
    connected.SpatialConvolutionMap, connected.SpatialFullConvolutionMap, settings=unless_crowded
)
@on_batches
def by_table(layer: Any, x: Value, _: Shape, weight: Value, bias: Value, **__: Value) -> Value:
    """A group for each output plane. Zero weights would spread a NaN to unconnected planes."""
    sources, targets = layer.connTable.astype(np.int64).T
    links = [np.flatnonzero(targets == plane) for plane in range(layer.nOutputPlane)]
    width = max(map(len, links))
    # One more link, from a plane of zeros through a filter of zeros, fills up the groups.
    order = np.concatenate([[*row, *[len(targets)] * (width - len(row))] for row in links])
    x = Pad(((0, 0), (0, 1), (0, 0), (0, 0)))(x)
    planes = Gather(1)(x, constant(np.append(sources, x.shape[1] - 1)[order]))
    filters = Gather(0)(Pad(((0, 1), (0, 0), (0, 0)))(weight), constant(order))
    if isinstance(layer, connected.SpatialFullConvolutionMap):
        spread = TransposedConvolution(windows(layer), (0, 0), len(links))
        y = spread(planes, as_filters(filters, len(order), layer))
    else:
        y = Convolution(windows(layer), len(links))(planes, as_filters(filters, len(links), layer))
    return affine(y, None, bias)


@lowers(connected.SpatialSubSampling, connected.TemporalSubSampling)
@on_batches
def subsampling(layer: Any, x: Value, size: Shape, weight: Value, bias: Value) -> Value:
    """A window's sum may overflow where its mean and the result do not."""
    means = pool("mean", layer, x, size)
    return affine(means, apply("multiply", weight, prod(kernel(layer))), bias)


@lowers(
    poolings.TemporalMaxPooling,
    poolings.SpatialMaxPooling,
    poolings.SpatialDilatedMaxPooling,
    poolings.VolumetricMaxPooling,
    poolings.VolumetricDilatedMaxPooling,
)
@on_batches
def max_pooling(layer: Any, x: Value, size: Shape) -> Value:
    """With the added field `indices`, it gives the maxima's positions, for an unpooling."""
    return pool("argmax" if getattr(layer, "indices", False) else "max", layer, x, size)


def unpooling(x: Any, indices: Value, pooled: Value, axes: int) -> Value:
    """`pooled` is the pooling's input, which gives the size."""
    if isinstance(x, list):
        raise TypeError("input is a list, expected an array")
    with checking():
        if x.shape != indices.shape:
            raise ValueError(f"input has shape {x.shape}, but the pooling gave {indices.shape}")
    planes, size = x.shape[:-axes], pooled.shape[-axes:]
    flat = [reshape(value, *planes, prod(x.shape[-axes:])) for value in (x, indices)]
    return reshape(Unpool(prod(size))(*flat), *planes, *size)


LOWERINGS[UNPOOLING] = Lowering(unpooling)


@lowers(poolings.SpatialAveragePooling, poolings.VolumetricAveragePooling)
@on_batches
def average_pooling(layer: Any, x: Value, size: Shape) -> Value:
    y = pool("padded mean" if layer.count_include_pad else "mean", layer, x, size)
    return y if getattr(layer, "divide", True) else apply("multiply", y, prod(kernel(layer)))


@lowers(poolings.SpatialAdaptiveAveragePooling, poolings.SpatialAdaptiveMaxPooling)
@on_batches
def adaptive_pooling(layer: Any, x: Value, size: Shape) -> Value:
    takes_max = isinstance(layer, poolings.Maxima)
    axes = list(zip((2, 3), x.shape[2:], size, strict=True))
    if not any(length % outputs for _, length, outputs in axes):
        even = tuple(Window(length // outputs, length // outputs) for _, length, outputs in axes)
        return Pool("max" if takes_max else "mean", even, size)(x)
    taps = [adaptive_taps(*sizes) for sizes in axes]
    if not takes_max:
        return resampled(x, taps)
    for axis, indices, _ in taps:
        x = squeezed(Reduce("max", (axis + 1,))(Gather(axis)(x, constant(indices))), axis + 1)
    return x


def resampled(x: Value, taps: list[Taps]) -> Value:
    def typed(weights: Array | None) -> Array | None:
        return None if weights is None else weights.astype(x.dtype)

    return Resample(tuple(one._replace(weights=typed(one.weights)) for one in taps))(x)


@lowers(resizing.SpatialUpSamplingNearest, resizing.VolumetricUpSamplingNearest)
@on_batches
def nearest(layer: Any, x: Value, size: Shape) -> Value:
    sources = (np.arange(outputs)[:, None] // layer.scale_factor for outputs in size)
    return resampled(x, [Taps(axis, indices) for axis, indices in enumerate(sources, 2)])


def linear_taps(axis: int, length: int, outputs: int, align_corners: bool) -> Taps:
    """An output that falls on a pixel takes it twice, so that no neighbour's NaN reaches it."""
    if align_corners:
        positions, unit = np.arange(outputs) * (length - 1), max(outputs - 1, 1)
    else:
        positions, unit = (2 * np.arange(outputs) + 1) * length - outputs, 2 * outputs
    below, rest = np.divmod(positions.clip(0, (length - 1) * unit), unit)
    share = np.where(rest, rest / unit, 0.5)
    return Taps(axis, np.stack([below, below + (rest > 0)], 1), np.stack([1 - share, share], 1))


@lowers(resizing.SpatialUpSamplingBilinear, resizing.VolumetricUpSamplingTrilinear)
@on_batches
def linear(layer: Any, x: Value, size: Shape) -> Value:
    axes = zip(range(2, x.ndim), x.shape[2:], size, strict=True)
    return resampled(x, [linear_taps(*sizes, layer.align_corners) for sizes in axes])


@lowers(resizing.SpatialGridSamplerBilinear, resizing.VolumetricGridSamplerBilinear)
def sampler(layer: Any, table: list[Value]) -> Value:
    layer.updateOutput(each(lambda x: no_samples(x.shape[1:], x.dtype), table))  # It checks.
    options = layer.padding_mode, layer.align_corners, layer.coordinates == "pixels", layer.fill
    return GridSample(layer.mode.removeprefix("bi"), *options)(*table)


@lowers(*BORDERS)
@on_batches
def image_border(layer: Any, x: Value, _: Shape) -> Value:
    margins = [(layer.pad_t, layer.pad_b), (layer.pad_l, layer.pad_r)]
    return framed(x, margins, BORDERS[type(layer)])


@lowers(resizing.VolumetricReplicationPadding)
@on_batches
def volume_border(layer: Any, x: Value, _: Shape) -> Value:
    margins = (layer.pfront, layer.pback), (layer.ptop, layer.pbottom), (layer.pleft, layer.pright)
    return framed(x, list(margins), "edge")


@lowers(SpatialCrossMapLRN)
@on_batches
def local_response(layer: Any, x: Value, _: Shape) -> Value:
    return LocalResponse(layer.size, layer.alpha, layer.beta, layer.k)(x)
