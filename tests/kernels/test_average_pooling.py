"""The average poolings and SpatialSubSampling, against one matrix for each axis."""

import numpy as np
import pytest
from support.average_cases import LARGE, adaptive_average, average
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.pooling_cases import INF, NAN, by_axis, leading_axes

import thnn_cy


def random_average(rng, axes):
    kernel, stride = rng.choice([1, 2, 2, 3, 3, 4, 5], axes), rng.choice([1, 1, 2, 2, 3, 5], axes)
    sizes = kernel + rng.integers([6, 14, rng.choice([4, 12, 80])][-axes:])
    pad, (ceil, padded) = rng.integers(kernel // 2 + 1), rng.integers(2, size=2).astype(bool)
    return average((*leading_axes(rng), *sizes), axes, kernel, stride, pad, ceil, padded)


def random_adaptive(rng):
    height, width, *out = (int(rng.integers(1, rng.choice([4, 12, 50]))) for _ in range(4))
    return adaptive_average((*leading_axes(rng), height, width), *out)


RANDOM = {
    "2-D": lambda rng: random_average(rng, 2),
    "3-D": lambda rng: random_average(rng, 3),
    "adaptive": random_adaptive,
}


def check_both_passes(rng, pooling, dtype, run=lambda call: call()):
    x = normal(rng, pooling.shape, dtype)
    want = pooling.define(x)
    assert_close(run(lambda: pooling.forward(x, unwritten(want.shape, dtype))), want)
    gradient = normal(rng, want.shape, dtype)
    assert_close(run(lambda: pooling.backward(x, gradient)), pooling.define(gradient, True))


@pytest.mark.parametrize("kind", RANDOM)
def test_random_shapes_match_the_definition(kind, dtype, isa, rng):
    for _ in range(50):
        check_both_passes(rng, RANDOM[kind](rng), dtype)


@pytest.mark.parametrize("case", LARGE)
def test_large_shapes_match_the_definition_on_any_threads(case, dtype, isa, rng):
    check_both_passes(rng, LARGE[case], dtype, on_any_threads)


def test_long_rows_match_the_definition(dtype, isa, rng):
    for _ in range(12):
        kernel, stride = rng.choice([1, 2, 3, 4, 7, 40, 300]), rng.choice([1, 2, 3, 5, 50])
        shape, (ceil, padded) = (9, 1, rng.integers(1000, 2500)), rng.integers(2, size=2) > 0
        pad = 0, rng.integers(kernel // 2 + 1)
        check_both_passes(
            rng, average(shape, 2, (1, kernel), (1, stride), pad, ceil, padded), dtype
        )


@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize("case", LARGE)
def test_nan_and_inf_reach_their_own_windows_only(case, value, isa, rng):
    pooling = LARGE[case]
    marks = rng.random(pooling.shape) < 3 / np.prod(pooling.shape)
    x = np.where(marks, value, 0).astype(np.float32)
    hit = pooling.define(marks) > 0
    np.testing.assert_array_equal(pooling.forward(x), np.where(hit, value, 0))
    got = pooling.backward(x, np.where(hit, value, 0).astype(np.float32))
    np.testing.assert_array_equal(got, np.where(pooling.define(hit, True) > 0, value, 0))


@pytest.mark.parametrize("kind", RANDOM)
def test_gradient_and_empty_batch(kind, rng):
    pooling = min((RANDOM[kind](rng) for _ in range(9)), key=lambda each: np.prod(each.shape))
    x = rng.standard_normal((1, 2, *pooling.shape[-len(pooling.windows) :]))
    gradient = rng.standard_normal(pooling.forward(x).shape)
    assert_gradient(lambda: pooling.forward(x), x, gradient, pooling.backward(x, gradient))
    assert pooling.forward(x[:0]).shape == gradient[:0].shape
    assert pooling.backward(x[:0], gradient[:0]).shape == x[:0].shape


@pytest.mark.parametrize(("axes", "axis"), [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)])
def test_a_late_ceil_mode_window_is_dropped(axes, axis, dtype):
    chosen = np.arange(axes) == axis
    x = np.arange(1, 5, dtype=dtype).reshape(1, *np.where(chosen, 4, 1))
    pooling = average(x.shape, axes, 1, np.where(chosen, 2, 1), ceil=True)
    output = pooling.forward(x)
    assert output.ravel().tolist() == [1, 3]
    assert pooling.backward(x, output).ravel().tolist() == [1, 0, 3, 0]


@pytest.mark.parametrize(
    "pooling",
    [
        average((1, 1024, 1024), 2, 1024, 1024),
        average((64, 200, 200), 2, 200, 1),
        average((1, 1025, 1025), 2, 1024, 1),
        average((1, 1, 2**20 + 1), 2, (1, 2**20), 1),
        average((1, 2**20 + 1, 1), 2, (2**20, 1), 1),
        average((1, 2**18 + 1, 1, 3), 3, (2**18, 1, 3), 1),
        adaptive_average((1, 1024, 1024), 1, 1),
        adaptive_average((1, 1025, 1025), 2, 2),
    ],
)
def test_long_means_do_not_drift(pooling, isa):
    output = pooling.forward(np.full(pooling.shape, 0.1, np.float32))
    np.testing.assert_allclose(output, 0.1, rtol=1e-6)


@pytest.mark.parametrize("size", [(1024, 1024), (1, 2**20), (2**20, 1)])
def test_the_gradient_of_many_windows_does_not_drift(size, isa):
    gradient = np.full((1, *size), 0.1, np.float32)
    got = thnn_cy.SpatialAdaptiveAveragePooling_updateGradInput(gradient[:, :1, :1], gradient)
    np.testing.assert_allclose(got, 0.1 * 2**20, rtol=1e-6)


def test_the_mean_of_a_plane_of_ones_is_exactly_one(dtype):
    for size in (7, 41, 301):
        x = np.ones((3, size, size), dtype)
        assert (adaptive_average(x.shape, 1, 1).forward(x) == 1).all()


def test_a_volumetric_kernel_must_fit_without_the_padding():
    with pytest.raises(ValueError, match="kH is 3, expected at most input's length 2"):
        average((1, 4, 2, 4), 3, 3, 1, 1).forward(np.zeros((1, 4, 2, 4)))


def check_subsampling(rng, shape, kernel, stride, dtype):
    name, scalars = "SpatialSubSampling", by_axis("HW", k=kernel, d=stride)
    pooling, area = average(shape, 2, kernel, stride), scalars["kH"] * scalars["kW"]
    x, (weight, bias) = normal(rng, shape, dtype), normal(rng, (2, shape[-3]), dtype)
    sums = pooling.define(x) * area
    gradient = guarded(1 + rng.standard_normal(sums.shape) + sums, dtype)

    def passes():
        totals = weight.copy(), bias.copy()
        thnn_cy.accGradParameters(name, x, gradient, *totals, **scalars, scale=0.5)
        return (
            thnn_cy.updateOutput(name, x, unwritten(sums.shape, dtype), weight, bias, **scalars),
            thnn_cy.updateGradInput(name, x, gradient, unwritten(shape, dtype), weight, **scalars),
            np.stack(totals),
        )

    output, grad_input, totals = on_any_threads(passes)
    assert_close(output, sums * weight[:, None, None] + bias[:, None, None])
    assert_close(grad_input, pooling.define(gradient, True) * area * weight[:, None, None])
    terms = np.stack([gradient * sums, gradient]).reshape(2, -1, *sums.shape[-3:])
    assert_close(totals, np.stack([weight, bias]) + 0.5 * terms.sum((1, 3, 4)))


def test_subsampling_matches_the_definition(dtype, isa, rng):
    for _ in range(30):
        pooling = random_average(rng, 2)
        kernel, stride = ([pooling.scalars[name + axis] for axis in "HW"] for name in "kd")
        check_subsampling(rng, pooling.shape, kernel, stride, dtype)
    for shape, kernel, stride in [
        ((1, 50, 2100), 3, 2),
        ((31, 6, 28, 28), 2, 2),
        ((9, 5, 5), 5, 1),
    ]:
        check_subsampling(rng, shape, kernel, stride, dtype)


def test_subsampling_gradients_and_empty_batch(rng):
    name, scalars = "SpatialSubSampling", by_axis("HW", k=(2, 3), d=(1, 2))
    x, (weight, bias) = rng.standard_normal((2, 3, 4, 6)), rng.standard_normal((2, 3))
    gradient, totals = rng.standard_normal((2, 3, 3, 2)), np.zeros((2, 3))
    for count in (0, 2):
        thnn_cy.accGradParameters(name, x[:count], gradient[:count], *totals, **scalars)
    got = thnn_cy.updateGradInput(name, x, gradient, None, weight, **scalars), *totals
    for array, its in zip((x, weight, bias), got, strict=True):
        assert_gradient(
            lambda: thnn_cy.updateOutput(name, x, None, weight, bias, **scalars),
            array,
            gradient,
            its,
        )
    assert thnn_cy.updateOutput(name, x[:0], None, weight, bias, **scalars).shape == (0, 3, 3, 2)


@pytest.mark.parametrize("shape", [(1, 1, 1024, 1024), (2**20, 1, 1, 1)])
def test_subsampling_parameters_do_not_drift(shape, isa):
    x, totals = np.ones(shape, np.float32), np.zeros((2, 1), np.float32)
    thnn_cy.SpatialSubSampling_accGradParameters(x, x / 10, *totals, kW=1, kH=1)
    np.testing.assert_allclose(totals, 104857.6, rtol=1e-6)
