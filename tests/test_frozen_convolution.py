"""The frozen networks' kernel, on every route that the convolution engine can take."""

import numpy as np
import pytest
from checks import assert_close, guarded, normal, on_any_threads, unwritten
from test_convolution_kinds import LARGE, OPERATORS, Layer, random_layer

from thnn_cy._internal import convolution_pack, convolution_run

SHAPES = LARGE | {
    "deep": ("SpatialConvolutionMM", 1, 1, 150, 170, (8, 9), 3, 1, 1),
    "pointwise": ("SpatialConvolutionMM", 3, 1, 50, 70, (15, 13), 1),
    "transposed pointwise": ("SpatialFullConvolution", 3, 1, 50, 70, (15, 13), 1),
    "strided": ("SpatialConvolutionMM", 1, 1, 64, 96, (12, 12), 3, 2, 1),
    "from one pixel": ("SpatialFullConvolution", 20, 1, 60, 30, (1, 1), 4),
}


def check(layer, rng):
    axes = np.stack([layer.stride, layer.pad, layer.dilation, layer.adjustment], 1)
    window = [layer.groups, layer.full, *[1, 0, 1, 0] * (3 - len(axes)), *axes.flat]
    packed = guarded(convolution_pack(layer.x, None, layer.weight, window))
    dtype, plain = layer.x.dtype, layer.definition()[0]
    shortcut, slopes = normal(rng, plain.shape, dtype), normal(rng, len(layer.bias), dtype)

    def run(*finish):
        output = unwritten(plain.shape, dtype)
        return convolution_run(layer.x, output, layer.weight, layer.bias, packed, window, *finish)

    assert_close(run(None, None, -np.inf, np.inf), plain)
    y, limit = plain + shortcut, 0.7 * np.nanmax(abs(plain))
    y = np.where(y > 0, y, y * slopes.reshape(-1, *[1] * len(axes)))
    fused = on_any_threads(lambda: run(shortcut, slopes, -limit, limit))
    np.testing.assert_allclose(fused, y.clip(-limit, limit), rtol=0, atol=1e-4 * (1 + limit))


@pytest.mark.parametrize("operator", OPERATORS[::2])
def test_random_shapes(operator, dtype, isa, rng):
    for _ in range(5):
        check(random_layer(operator, rng, dtype), rng)


@pytest.mark.parametrize("value", [1, np.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_large_shapes_and_their_fallback(shape, value, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, np.float32)
    layer.x.flat[7] = value
    check(layer, rng)
