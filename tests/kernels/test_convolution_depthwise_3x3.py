"""Depthwise 3x3 layers on wide rows, which are read in place and masked."""

import itertools

import numpy as np
import pytest
from support.checks import on_any_threads
from support.convolution_kinds import Layer
from support.convolution_plans import check_epilogue, check_passes

WIDE_ENOUGH = 51  # for 16 lanes at a stride of 2, without padding


@pytest.mark.parametrize("stride", [1, 2])
def test_every_padding_at_the_edges_of_tiles(stride, dtype, isa, rng):
    for pad, pad_end in itertools.product(itertools.product(range(3), repeat=2), range(3)):
        size = rng.integers(3, 12), WIDE_ENOUGH + rng.integers(17)
        layer = Layer("plain", 2, 3, 1, 1, size, 3, stride, pad=pad, pad_end=pad_end)
        layouts = rng.choice(["planar", "planar with gaps"], 2)
        assert check_passes(layer.draw(rng, dtype), layouts) == [("depthwise_3x3", False)] * 3


@pytest.mark.parametrize("stride", [1, 2])
def test_narrow_rows(stride, dtype, isa, rng):
    for width, pad in itertools.product(range(1, WIDE_ENOUGH), (1, 2)):
        layer = Layer("SpatialConvolutionMM", 1, 2, 1, 1, (1 + width % 3, width), 3, stride, pad)
        layer.draw(rng, dtype)
        layer.check(layer.passes())


@pytest.mark.parametrize("operator", ["SpatialConvolutionMM", "SpatialFullConvolution"])
@pytest.mark.parametrize("stride", [1, 2])
def test_bands_of_long_rows_on_any_threads(operator, stride, dtype, rng):
    layer = Layer(operator, 2, 3, 1, 1, (37, 1101), 3, stride, 1).draw(rng, dtype)
    layer.check(on_any_threads(layer.passes))
    assert set(layer.reports.values()) == {("depthwise_3x3", False)}
    check_epilogue(layer, rng, ["planar with gaps"] * 3)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("column", [0, -1, -6])
def test_masked_lanes_do_not_leak_a_nan(stride, column, isa, rng):
    for pad in range(2):
        layer = Layer("SpatialConvolutionMM", 1, 3, 1, 1, (6, WIDE_ENOUGH), 3, stride, pad)
        layer.draw(rng, np.float32).x[0, 1, 0, column] = np.nan
        layer.check(layer.passes())
