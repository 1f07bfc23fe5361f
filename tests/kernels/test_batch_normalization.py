"""BatchNormalization against its definition, in each way that it divides its work."""

import numpy as np
import pytest
from support.batch_norm_cases import backward, by_channel, channel_sums, forward
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads

import thnn_cy

SHAPES = {
    "columns": (37, 45),
    "groups of columns": (9, 2101),
    "tall columns": (1501, 131),
    "folded rows": (203, 3),
    "folded rows in parts": (40013, 5),
    "short planes": (19, 70, 5),
    "folded short planes": (77, 2, 3, 3),
    "planes below a vector": (1, 4, 3),
    "planes": (5, 11, 7, 9),
    "groups of planes": (6, 40, 33, 31),
    "planes in parts": (7, 2, 150, 101),
    "one sample in parts": (1, 3, 300, 311),
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def statistics(x):
    count = x.size // x.shape[1]
    mean = channel_sums(x) / count
    return mean, channel_sums((x - by_channel(mean, x)) ** 2) / count


def assert_forward(x, weight, bias):
    count = x.size // x.shape[1]
    mean, variance = statistics(x)
    inverse = 1 / np.sqrt(variance + 1e-5)
    y = (x - by_channel(mean, x)) * by_channel(inverse * weight, x) + by_channel(bias, x)
    wanted = y, mean, inverse, 0.25 * mean, 0.75 + 0.25 * variance * count / (count - 1)
    for got, want in zip(forward(x, weight=weight, bias=bias, momentum=0.25), wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("offset", [0, 3, 1e6])
@every_shape
def test_training_matches_the_definition_whatever_the_mean(shape, offset, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    x += by_channel(offset * rng.integers(-1, 2, shape[1]), x).astype(dtype)
    if dtype == np.float64:  # so that the reference's own mean is exact enough
        x -= 0.999 * x.round(-5)
    assert_forward(x, normal(rng, shape[1], dtype), normal(rng, shape[1], dtype))


def test_random_shapes(dtype, isa, rng):
    for _ in range(40):
        shape = (rng.integers(2, 90), *rng.integers(1, 20, rng.integers(1, 4)))
        assert_forward(*(normal(rng, size, dtype) for size in (shape, shape[1], shape[1])))


@every_shape
def test_evaluation_uses_the_running_statistics_and_writes_none(shape, dtype, isa, rng):
    x, mean = normal(rng, shape, dtype), normal(rng, shape[1], dtype)
    variance = guarded(rng.uniform(0.5, 2, shape[1]), dtype)
    saved = np.full((shape[1], 2), 7, dtype)
    y, save_mean, save_std, *running = forward(
        x, running_mean=mean.copy(), running_var=variance.copy(), save_mean=saved[:, 0], train=False
    )
    assert_close(y, (x - by_channel(mean, x)) / np.sqrt(by_channel(variance, x) + 1e-5))
    np.testing.assert_array_equal(running, [mean, variance])
    assert (save_mean == 7).all()
    assert save_std is None


@pytest.mark.parametrize("train", [True, False])
@every_shape
def test_backward_matches_the_definition(shape, train, dtype, isa, rng):
    x, g, weight = (normal(rng, size, dtype) for size in (shape, shape, shape[1]))
    mean, inverse = forward(x)[1:3]
    unit = (x - by_channel(mean, x)) * by_channel(inverse, x)
    products, sums = channel_sums(g * unit), channel_sums(g)
    removed = (by_channel(sums, x) + unit * by_channel(products, x)) * shape[1] / x.size
    wanted = (g - train * removed) * by_channel(weight, x) * by_channel(inverse, x)

    got = backward(x, g, mean, inverse, weight=weight, train=train, scale=-2, eps=0)

    for array, want in zip(got, (wanted, -2 * products, -2 * sums), strict=True):
        assert_close(array, want)


@every_shape
def test_backward_is_the_same_whatever_the_mean(shape, isa, rng):
    shift = np.float32(by_channel(np.resize([1e5, 0, -300], shape[1]), np.empty(shape)))
    x = normal(rng, shape, np.float32) + shift
    centred, g = (x - shift).astype(float), normal(rng, shape, np.float32) + (x - shift) + 1
    wanted = backward(centred, g.astype(float), *forward(centred)[1:3])
    for got, want in zip(backward(x, g, *forward(x)[1:3]), wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 2, 4)])
def test_gradients(shape, rng):
    x, g, weight, bias = (rng.standard_normal(size) for size in (shape, shape, 3, 3))
    gradients = backward(x, g, *forward(x)[1:3], weight=weight)
    for variable, gradient in zip((x, weight, bias), gradients, strict=True):
        assert_gradient(lambda: forward(x, weight=weight, bias=bias)[0], variable, g, gradient)


@pytest.mark.parametrize("shape", [(64, 9000), (90001, 7), (8, 64, 30, 30), (1, 2, 500, 500)])
def test_same_bits_on_any_threads(shape, dtype, rng):
    x, g = normal(rng, shape, dtype) + 5, normal(rng, shape, dtype)
    mean, inverse = on_any_threads(lambda: forward(x))[1:3]
    on_any_threads(lambda: backward(x, g, mean, inverse))


@pytest.mark.parametrize("shape", [(2**20, 1), (2**15, 80), (1, 1, 1024, 1024), (2**14, 8, 33)])
def test_long_sums_do_not_drift(shape, isa):
    x = np.full(shape, 0.1, np.float32)
    y, mean, inverse, _, variance = forward(x, momentum=1)
    assert (mean == x.flat[0]).all()
    assert not y.any()
    assert not variance.any()
    grad_bias = backward(x, x, mean, inverse)[2]
    np.testing.assert_allclose(grad_bias, 0.1 * x.size / shape[1], rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 1), (1, 1, 2), (200, 1), (2, 1, 50)])
@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_squares_may_leave_the_range_of_float32(size, shape, isa):
    signs = np.resize(np.float32([1, -1]), shape)
    y, mean, inverse, *_ = forward(size * signs, eps=0)
    assert_close(y, signs)
    with np.errstate(over="ignore", divide="ignore"):
        grad_weight = backward(size * signs, 1e20 * signs, mean, inverse)[1] if size > 1 else None
    assert grad_weight is None or grad_weight == pytest.approx(1e20 * signs.size)


def test_a_constant_channel_without_eps_gives_zeros(dtype):
    y, _, inverse, *_ = forward(np.full((7, 2), 0.3, dtype), eps=0)
    assert not y.any()
    assert not inverse.any()


@pytest.mark.parametrize("shape", [(70, 3), (4, 3, 37)])
def test_nan_stays_in_its_channel(shape, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    x[2, 1] = np.nan
    y, mean, inverse, *_ = forward(x)
    for result in (y, backward(x, np.ones_like(x), mean, inverse)[0]):
        assert np.isnan(result[:, 1]).all()
        assert np.isfinite(result[:, ::2]).all()


def test_an_empty_batch_leaves_the_running_statistics_alone(dtype):
    x = np.empty((0, 2, 4, 4), dtype)
    y, *others = forward(x)
    assert y.shape == x.shape
    np.testing.assert_array_equal(others, [[0, 0], [0, 0], [0, 0], [1, 1]])
    assert not np.any(backward(x, x, others[3], others[3])[1:])


def test_training_needs_two_values_and_the_saved_statistics():
    with pytest.raises(ValueError, match="more than one value per channel"):
        forward(np.ones((1, 3, 1)))
    x, ones = np.ones((2, 3)), np.ones(3)
    with pytest.raises(ValueError, match="save_std is left out"):
        thnn_cy.BatchNormalization_backward(
            x, x, running_mean=ones, running_var=ones, save_mean=ones
        )
