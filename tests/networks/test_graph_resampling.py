"""The native step of Resample, against its definition."""

import numpy as np
import pytest
from support.banded_cases import convolution, image
from support.graphs import check
from support.placements import algorithms, check_placed, draw_images, draw_order, spoiled

from thnn_cy.graph.operators.reductions import Softmax
from thnn_cy.graph.operators.sampling import Resample, Taps
from thnn_cy.graph.views import channels_last, planar


def nearest(axis, length, outputs):
    return Taps(axis, np.arange(outputs)[:, None] * length // outputs)


def linear(axis, length, outputs):
    below, part = np.divmod((np.arange(outputs)[:, None] + 0.5) * length / outputs - 0.5, 1)
    indices = (below.astype(int) + np.arange(2)).clip(0, length - 1)
    return Taps(axis, indices, np.hstack([1 - part, part]))


def scattered(rng, axis, length, outputs):
    """Any taps, of which some have no weight."""
    shape = outputs, rng.choice([1, 2, 4, 5, 19])
    weights = rng.random(shape) * (rng.random(shape) < 0.8)
    return Taps(axis, rng.integers(length, size=shape), weights)


def test_any_taps_in_any_layout(dtype, isa, rng):
    rules = [nearest, linear, lambda *axis: scattered(rng, *axis)]
    for _ in range(60):
        x, rule = spoiled(rng, draw_images(rng, dtype), [np.nan]), rules[rng.integers(3)]
        first = rng.choice([0, 2, 2, 2])
        axes = rng.permutation(range(first, min(x.ndim, first + 3)))[: rng.integers(1, 4)].tolist()
        lengths = [x.shape[axis] for axis in axes]
        outputs = [rng.choice([1, n // 3 + 1, n + 3, 2 * n]) for n in lengths]
        resample = Resample(tuple(map(rule, axes, lengths, outputs)))
        order = draw_order(rng, x.ndim)
        usual = order == planar(x.ndim) or (first and order == channels_last(x.ndim))
        check_placed(resample, x, order=order, gaps=rng.integers(2), native=usual)


@pytest.mark.parametrize(
    ("rule", "size", "outputs", "order", "algorithm"),
    [
        (nearest, (9, 10), (18, 20), channels_last, "copy pixels"),
        (nearest, (1, 1), (5, 7), channels_last, "copy pixels"),
        (nearest, (3, 10), (24, 80), planar, "repeat"),
        (linear, (5, 5), (33, 33), channels_last, "weigh pixels"),
        (linear, (3, 4, 5), (6, 8, 10), channels_last, "weigh pixels"),
        (linear, (700,), (1500,), channels_last, "weigh pixels"),
        (linear, (5, 5), (33, 33), planar, "rows in lanes"),
        (linear, (40, 40), (7, 7), planar, "gather pairs"),
    ],
)
def test_resizing_works_in_place_between_concatenations(rule, size, outputs, order, algorithm, rng):
    x = rng.standard_normal((2, 21, *size), np.float32)
    resample = Resample(tuple(map(rule, range(2, x.ndim), size, outputs)))
    timings = check_placed(resample, x, order=order(x.ndim), gaps=True)
    assert algorithms(timings) == [algorithm] * 2


@pytest.mark.parametrize("order", [planar, channels_last])
def test_a_long_average_does_not_drift(order, isa):
    x = np.full((1, 3, 2, 60_000), 0.1, np.float32)
    halves = Taps(3, np.arange(60_000).reshape(2, -1), np.full((2, 30_000), 2.0**-15))
    check_placed(Resample((halves,)), x, order=order(4), tolerance=1e-6)


def test_an_image_is_transposed_before_it_is_enlarged_into_an_output(rng):
    layer, enlarge = convolution(rng, 8, 16), Resample((linear(2, 5, 20), linear(3, 6, 24)))
    timings = check(lambda x: Softmax(1)(enlarge(layer(x))), image(rng, 1, 8, 5, 6))
    assert max(timing.bytes for timing in timings if timing.algorithm == "copy") == 2 * 4 * 16 * 30
