"""The frozen networks' kernel, on every route that the convolution engine can take."""

import numpy as np
import pytest
from kernels.test_convolution_kinds import LARGE, OPERATORS, Layer, random_layer
from support.checks import assert_close, guarded, normal, on_any_threads, unwritten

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
    assert_close(fused, y.clip(-limit, limit))


@pytest.mark.parametrize("operator", OPERATORS[::2])
def test_random_shapes(operator, dtype, isa, rng):
    for _ in range(5):
        check(random_layer(operator, rng, dtype), rng)


@pytest.mark.parametrize("value", [1, np.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_large_shapes_and_their_fallback(shape, value, dtype, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    layer.x.flat[7] = value
    check(layer, rng)


def test_an_infinite_weight_of_a_transposed_layer_spares_the_far_edges(dtype):
    x, weight = np.ones((1, 1, 2, 2), dtype), np.ones((1, 1, 2, 2), dtype)
    weight[..., 0, 0] = np.inf
    window = [1, True, *[1, 0, 1, 0] * 3]
    packed = convolution_pack(x, None, weight, window)
    shortcut, output = np.ones((1, 1, 3, 3), dtype), unwritten((1, 1, 3, 3), dtype)
    convolution_run(x, output, weight, dtype([1]), packed, window, shortcut, None, 0, 9)
    assert_close(output[0, 0], [[9, 9, 3], [9, 9, 4], [3, 4, 3]])
