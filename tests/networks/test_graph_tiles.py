"""A network that runs in tiles gives the answer of the whole."""

import tracemalloc

import numpy as np
import pytest
from support.graphs import assert_close, defined, graph_of
from support.random_graphs import random_model

from thnn_cy import nn
from thnn_cy.graph.operators.convolution import Convolution, TransposedConvolution
from thnn_cy.graph.operators.indexing import Pad
from thnn_cy.graph.operators.pooling import Pool
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes import PASSES
from thnn_cy.graph.program import Arenas
from thnn_cy.graph.tiles import Tiling
from thnn_cy.graph.values import constant
from thnn_cy.onnx import load


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def random_layer(rng):
    kernel, stride, dilation = rng.integers(1, [6, 5, 3]).tolist()
    window = Window(kernel, stride, *rng.integers(0, 7, 2).tolist(), dilation)
    weight, choice = constant(noise(rng, 2, 2, kernel)), rng.integers(4)
    if choice == 0:
        return lambda x: Convolution((window,))(x, weight)
    if choice == 1:
        extra = (int(rng.integers(3)),)
        return lambda x: TransposedConvolution((window,), extra)(x, weight)
    if choice == 2:
        widths = (0, 0), (0, 0), tuple(rng.integers(0, 50, 2).tolist())
        pad = Pad(widths, str(rng.choice(["constant", "edge", "reflect"])), 3)
        return lambda x: Convolution((Window(kernel),))(pad(x), weight)
    kind, ceil = str(rng.choice(["max", "mean", "padded mean"])), int(rng.integers(2))
    return lambda x: Pool(kind, (window,), (window.outputs(x.shape[2]) + ceil,))(x)


@pytest.mark.parametrize("seed", range(100))
def test_windows_and_paddings_of_every_kind(seed):
    rng = np.random.default_rng(seed)
    layer, x = random_layer(rng), noise(rng, 1, 2, rng.integers(20, 45))
    tiling = Tiling(graph_of(layer, x), int(rng.integers(1, 12)))
    assert tiling.counts
    assert_close(*tiling.run([x], PASSES, Arenas()), *defined(layer, x))


@pytest.mark.slow
def test_random_graphs_agree_or_are_refused():
    refusals = []
    for seed in range(60):
        model, x = random_model(np.random.default_rng(seed))
        net, side = load(model), max(x.shape[2:]) // 3 + 1
        whole = net._runner.run([x])
        try:
            tiled = net._runner.run_in_tiles([x], side)
        except ValueError as error:
            refusals.append(str(error))
            continue
        for got, expected in zip(tiled, whole, strict=True):
            assert_close(got, expected, 1e-4)
    assert len(refusals) < 40
    assert all("cannot run in tiles" in refusal for refusal in refusals)


def convolution(inputs, outputs, stride=1):
    return nn.SpatialConvolution(inputs, outputs, 3, 3, stride, stride, 1, 1)


def super_resolution():
    residual = nn.ConcatTable(nn.Sequential(convolution(32, 32), nn.ReLU()), nn.Identity())
    return nn.Sequential(
        nn.SpatialReflectionPadding(4, 4, 4, 4),
        nn.SpatialConvolution(3, 32, 9, 9),
        residual,
        nn.CAddTable(),
        convolution(32, 4),
        nn.PixelShuffle(2),
    )


def u_net():
    inner = nn.Sequential(
        convolution(4, 6, 2),
        nn.SpatialFullConvolution(6, 4, 4, 4, 2, 2, 1, 1),
        nn.SpatialMaxPooling(2, 2),
        nn.SpatialUpSamplingBilinear(2),  # Its weights differ from pixel to pixel.
    )
    return nn.Sequential(convolution(3, 4), nn.Concat(1, inner, nn.Identity()), convolution(8, 2))


def volumes():
    return nn.Sequential(
        nn.VolumetricConvolution(3, 4, 3, 3, 3),
        nn.VolumetricBatchNormalization(4),
        nn.VolumetricUpSamplingNearest(2),
    )


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (super_resolution, (1, 3, 37, 50)),
        (super_resolution, (3, 15, 50)),
        (u_net, (2, 3, 38, 52)),
        (volumes, (1, 3, 19, 21, 18)),
    ],
)
def test_networks(build, shape, rng):
    net, x = build().evaluate(), noise(rng, *shape)
    assert_close(net.freeze().forward(x, tile=16), net.forward(x))


def test_tables_in_and_out(rng):
    outputs = nn.ConcatTable(convolution(3, 2), convolution(3, 2, 8), nn.Identity())
    net = nn.Sequential(nn.CMulTable(), outputs).evaluate()
    x = [noise(rng, 1, 3, 20, 30) for _ in range(2)]
    for got, expected in zip(net.freeze().forward(x, tile=4), net.forward(x), strict=True):
        assert_close(got, expected)


def test_memory_follows_the_tile(rng):
    frozen, x = super_resolution().freeze(), noise(rng, 1, 3, 600, 600)
    frozen.forward(x[..., :100, :100], tile=50)
    tracemalloc.start()
    y = frozen.forward(x, tile=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - y.nbytes < 32 * x[0, 0].nbytes / 4  # A quarter of one hidden layer.


class Own(nn.Module):
    def updateOutput(self, input):
        return input


@pytest.mark.parametrize(
    "layer",
    [nn.InstanceNormalization(4), nn.SpatialAdaptiveAveragePooling(1, 1), nn.View(-1), Own()],
    ids=lambda layer: type(layer).__name__,
)
def test_a_step_that_sees_everything_is_named(layer, rng):
    frozen = nn.Sequential(convolution(3, 4), layer).freeze()
    with pytest.raises(ValueError, match=f"{type(layer).__name__}.*: cannot run in tiles"):
        frozen.forward(noise(rng, 1, 3, 20, 20), tile=8)


def test_an_input_that_fits_one_tile_simply_runs(rng):
    frozen = nn.Sequential(convolution(3, 4), nn.InstanceNormalization(4)).freeze()
    x = noise(rng, 30, 3, 20, 20)
    np.testing.assert_array_equal(frozen.forward(x, tile=20), frozen.forward(x))


@pytest.mark.parametrize(
    ("side", "error"), [(0, ValueError), (True, ValueError), (8.5, TypeError), ((8, 8), TypeError)]
)
def test_a_bad_side_is_refused(side, error, rng):
    with pytest.raises(error, match="tile is"):
        convolution(3, 4).freeze().forward(noise(rng, 1, 3, 20, 20), tile=side)
