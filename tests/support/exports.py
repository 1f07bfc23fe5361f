"""What the tests of both ways out share: networks, and inputs of other sizes."""

import contextlib
import itertools
from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from support.layer_cases import CASES, each, leaves, name_of
from thnn_cy import nn

SAMPLED = [(2, 2, 4, 5), (2, 3, 6, 2)]
WITHOUT_EQUIVALENT = "Fractional", "SparseLinear", "IndexLinear", "NoiseFill"
EXPORTED = [case for case in CASES if not any(name in name_of(case) for name in WITHOUT_EQUIVALENT)]
EXPORTED += [
    (lambda: nn.TemporalConvolutionLocal(3, 2, 7, 4, padding="same"), (2, 7, 3)),
    (lambda: nn.SpatialConvolutionLocal(3, 2, 7, 5, 4, 2, padding="same"), (3, 5, 7)),
    (partial(nn.SpatialGridSamplerBilinear, mode="nearest", coordinates="pixels", fill=2), SAMPLED),
    *[
        (partial(nn.SpatialGridSamplerBilinear, mode=mode, padding_mode=padding), SAMPLED)
        for mode in ("nearest", "bicubic")
        for padding in ("border", "reflection")
    ],
]


def poolings():
    """Every way in which a last window can hang over the end, or be dropped."""
    for k, d, pad in itertools.product((1, 2, 3, 4), (1, 2, 3), (0, 1, 2)):
        if pad <= k // 2:
            yield nn.SpatialMaxPooling(k, 2, d, 2, pad, 0).ceil()
            yield nn.SpatialDilatedMaxPooling(k, 2, d, 1, pad, 1, 2, 3).ceil()
            yield nn.SpatialAveragePooling(k, 3, d, 2, pad, 1).ceil()
            yield nn.SpatialAveragePooling(k, 2, d, 2, pad, 0).ceil().setCountExcludePad()


def overlapping_unpooling():
    pooling = nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1).ceil()
    return nn.Sequential(pooling, nn.Tanh(), nn.SpatialMaxUnpooling(pooling))


def by_pixel():
    to_rows = nn.Transpose((1, 2), (2, 3)), nn.View(-1, 2)
    return nn.Sequential(*to_rows, nn.Linear(2, 3))


def columns():
    strided = nn.SpatialConvolution(2, 1, 3, 3, 2, 2, 1, 1)
    return nn.DepthConcat(1, strided, nn.SpatialMaxPooling(3, 3, 2, 2))


def skipping():
    down_and_up = nn.Sequential(nn.SpatialMaxPooling(2, 2), nn.SpatialUpSamplingNearest(2))
    return nn.Sequential(nn.ConcatTable(down_and_up, nn.Identity()), nn.CAddTable())


# Networks of (N, 2, H, W) that take any size, or that refuse some.
RESIZABLE = [
    overlapping_unpooling,
    by_pixel,
    columns,
    skipping,
    lambda: nn.Sequential(nn.ConcatTable(nn.Identity(), nn.Transpose((2, 3))), nn.CAddTable()),
    lambda: nn.SpatialAdaptiveAveragePooling(3, 4),
    lambda: nn.SpatialAdaptiveMaxPooling(4, 2),
    lambda: nn.SpatialAdaptiveAveragePooling(1, 1),
    lambda: nn.SpatialUpSamplingNearest(3),
    lambda: nn.SpatialUpSamplingBilinear(3),
    lambda: nn.SpatialUpSamplingBilinear({"oheight": 7, "owidth": 1}),
    lambda: nn.SpatialUpSamplingBilinear({"oheight": 11, "owidth": 1}, align_corners=False),
    lambda: nn.Sequential(nn.SpatialConvolution(2, 8, 1, 1), nn.DepthExpand2x()),
    lambda: nn.SpatialCircularPadding(2, 0, 1, 3),
    lambda: nn.SpatialZeroPadding(-1, 2, 1, -2),
    lambda: nn.SpatialCrossMapLRN(2, 0.5),
    lambda: nn.SpatialContrastiveNormalization(2, [1, 2, 1]),
    lambda: nn.Sequential(nn.Narrow(2, 1, -2), nn.Narrow(3, -1, 2), nn.Select(2, -1)),
    lambda: nn.Padding(2, 2, None, 1.5, 1),
    lambda: nn.GatedLinearUnit(1),
    lambda: nn.Sequential(nn.View(-1).setNumInputDims(3), nn.Mean(1)),
    lambda: nn.Sequential(nn.SpatialConvolution(2, 3, 8, 8), nn.ReLU()),
]


def resized(x, shape, rng):
    """Indices repeat. Reals keep their sign, since some layers need it."""
    drawn = rng.choice(x.ravel(), shape)
    return drawn if x.dtype.kind != "f" else (drawn * rng.uniform(0.8, 1, shape)).astype(x.dtype)


def with_free_axes(example, declared, rng, batch):
    """An input whose named axes have grown. Those that were alike in the example stay alike."""
    lengths, shapes = {}, iter(declared)

    def length(name, n):
        if not isinstance(name, str):
            return n
        grown = batch if name == "batch" and batch else n + int(rng.integers(0, 6))
        return lengths.setdefault((name.partition("_")[0], n), grown)

    return each(lambda x: resized(x, [*map(length, next(shapes), x.shape)], rng), example)


def other_sizes(net, example, declared, rng):
    """The network's inputs and outputs at a few sizes, without those that it refuses."""
    for batch in (1, None, None):
        x = with_free_axes(example, declared, rng, batch)
        with contextlib.suppress(ValueError, IndexError):
            yield x, net.forward(x)


def assert_agrees(actual, expected, share=2e-5):
    """Up to axes of length 1, since an export keeps a batch axis that Torch7 would drop."""
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        limit = share * np.nanmax(abs(theirs), initial=0.1)
        assert_allclose(ours.squeeze(), theirs.squeeze(), rtol=0, atol=limit, strict=True)
