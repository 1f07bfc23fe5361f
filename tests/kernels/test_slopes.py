"""PReLU, and RReLU in training."""

import threading

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, normal, on_any_threads, unwritten
from support.extensions import c_function

import thnn_cy


def planes_of(shape, shared):
    return 1 if shared else shape[len(shape) > 1]


def prelu(x, g, weight):
    """The output, the input's gradient and the weight's."""
    grad_weight = np.zeros_like(weight)
    thnn_cy.PReLU_accGradParameters(x, g, gradWeight=grad_weight)
    y = thnn_cy.PReLU_updateOutput(x, unwritten(x.shape, x.dtype), weight)
    grad_x = thnn_cy.PReLU_updateGradInput(x, g, unwritten(x.shape, x.dtype), weight)
    return y, grad_x, grad_weight


def assert_prelu(got, x, g, weight):
    slope = np.where(x > 0, 1, weight.reshape(-1, *(1,) * (x.ndim - 2)))
    terms = np.moveaxis(np.minimum(x, 0).astype(np.float64) * g, int(x.ndim > 1), 0)
    sums = np.ascontiguousarray(terms.reshape(len(weight), -1)).sum(1)
    for array, want in zip(got, (x * slope, g * slope, sums), strict=True):
        assert_close(array, want)


@pytest.mark.parametrize("shared", [False, True])
def test_prelu_matches_the_definition(shared, dtype, isa, rng):
    shapes = [tuple(rng.integers(1, 9, rank)) for rank in (1, 2, 3, 4, 5) * 4]
    for shape in [*shapes, (1,), (0, 3, 2), (2, 3, 0), (3, 1100), (2, 600, 3), (2, 3, 99)]:
        x, g = normal(rng, shape, dtype), normal(rng, shape, dtype)
        weight = normal(rng, planes_of(shape, shared), dtype)
        assert_prelu(prelu(x, g, weight), x, g, weight)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("shape", [(9999, 21), (40, 5001), (1, 3, 70_001), (99, 40, 7, 7)])
def test_prelu_gives_the_same_bits_on_any_threads(shape, shared, dtype, rng):
    x, g = rng.standard_normal((2, *shape), dtype)
    g += 1  # A lone sum that cancels has nothing large to be measured against.
    weight = rng.standard_normal(planes_of(shape, shared), dtype)
    assert_prelu(on_any_threads(lambda: prelu(x, g, weight)), x, g, weight)


@pytest.mark.parametrize("planes", [1, 3])
def test_prelu_gradients(planes, rng):
    (x, g), weight = rng.standard_normal((2, 2, 3, 4)), rng.standard_normal(planes)
    for array, gradient in zip((x, weight), prelu(x, g, weight)[1:], strict=True):
        assert_gradient(lambda: thnn_cy.PReLU_updateOutput(x, None, weight), array, g, gradient)


@pytest.mark.parametrize("shape", [(2**20, 2), (2**19, 2, 2), (1, 2, 2**20), (2**10, 2, 2**10)])
def test_prelu_sums_do_not_drift(shape):
    x, grad_weight = np.full(shape, -0.1, np.float32), np.zeros(2, np.float32)
    thnn_cy.PReLU_accGradParameters(x, np.ones_like(x), gradWeight=grad_weight)
    np.testing.assert_allclose(grad_weight, -104857.6, rtol=1e-6)


@pytest.mark.parametrize("shape", [(2**22, 2), (2**22, 2, 2)])
def test_prelu_sums_do_not_drift_in_float64(shape):
    x, grad_weight = np.full(shape, -0.1), np.zeros(2)
    thnn_cy.PReLU_accGradParameters(x, x, gradWeight=grad_weight)
    assert_close(grad_weight, [0.01 * x.size / 2] * 2)


@pytest.mark.parametrize("shape", [(999, 1), (999, 19), (3, 2, 333)])
@pytest.mark.parametrize("size", [1, 1e20])
def test_prelu_sums_survive_cancellation_and_huge_products(size, shape, isa, rng):
    x, g = -size * rng.uniform(1, 2, shape), size * rng.standard_normal(shape)
    others = (0, *range(2, len(shape)))
    g -= 0.9999 * x * (x * g).sum(others, keepdims=True) / (x * x).sum(others, keepdims=True)
    x, g, grad_weight = np.float32(x), np.float32(g), np.zeros(shape[1], np.float32)
    thnn_cy.PReLU_accGradParameters(x, g, gradWeight=grad_weight)
    assert_close(grad_weight, (x.astype(float) * g).sum(others))


@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 5)])
def test_prelu_keeps_nan_in_its_plane(shape, dtype, isa):
    x = np.ones(shape, dtype)
    x[1, 1] = np.nan
    y, _, grad_weight = prelu(x, np.ones_like(x), np.ones(2, dtype))
    np.testing.assert_array_equal(y, x)
    np.testing.assert_array_equal(grad_weight, [0, np.nan])


def rrelu(x, seed=0, **scalars):
    return thnn_cy.RReLU_updateOutput(x, generator=np.random.default_rng(seed), **scalars)


def test_rrelu_applies_its_noise_both_ways(dtype, isa, rng):
    for size in (0, 1, 7, 37, 1000):
        x, g = normal(rng, size, dtype), normal(rng, size, dtype)
        x[:1] = np.nan
        y, noise = rrelu(x, output=unwritten(size, dtype), noise=unwritten(size, dtype))
        assert np.where(x > 0, noise == 1, (noise >= 1 / 8) & (noise < 1 / 3)).all()
        np.testing.assert_array_equal(y, x * noise)
        np.testing.assert_array_equal(thnn_cy.RReLU_updateGradInput(x, g, noise=noise), g * noise)


def test_rrelu_noise_is_uniform_and_independent(dtype, isa):
    x = -np.ones(2**18, dtype)
    noise = on_any_threads(lambda: rrelu(x, lower=0, upper=1))[1]
    others = [np.roll(noise, lag) for lag in (1, 2, 16, 4096)] + [rrelu(x, 1, lower=0, upper=1)[1]]
    for other in others:
        counts = np.bincount((noise * 16).astype(int) * 16 + (other * 16).astype(int))
        assert 150 < ((counts - 1024) ** 2).sum() / 1024 < 380  # chi-squared, 255 degrees


def test_rrelu_never_draws_the_upper_limit(dtype, isa):
    upper = 1 + 2 * np.finfo(dtype).eps
    assert rrelu(-np.ones(1000, dtype), lower=1, upper=upper)[1].max() < upper


def test_rrelu_advances_its_generator_only_when_it_draws():
    x, generator = -np.ones(50), np.random.default_rng(0)
    thnn_cy.RReLU_updateOutput(x, train=False, generator=generator)
    with pytest.raises(ValueError, match="output has shape"):
        thnn_cy.RReLU_updateOutput(x, np.ones(3), generator=generator)
    first, second = (thnn_cy.RReLU_updateOutput(x, generator=generator)[1] for _ in range(2))
    np.testing.assert_array_equal(first, rrelu(x)[1])
    assert (first != second).all()
    assert (thnn_cy.RReLU_updateOutput(x)[1] != thnn_cy.RReLU_updateOutput(x)[1]).all()


def test_rrelu_waits_for_the_generators_lock():
    generator, x = np.random.default_rng(), -np.ones(5)
    arguments = {"input": x, "inplace": True, "generator": generator}
    thread = threading.Thread(target=thnn_cy.RReLU_updateOutput, kwargs=arguments)
    with generator.bit_generator.lock:
        thread.start()
        thread.join(0.05)
        assert (x == -1).all()
    thread.join()
    assert (x > -1).all()


def test_rrelu_takes_a_bitgen_in_c(dtype):
    x, bits = -np.ones(50, dtype), np.random.PCG64(0)
    scalars = {"lower": 0.25, "upper": 0.5, "train": True, "inplace": False}
    _, noise = c_function("RReLU_updateOutput", dtype)(
        input=x, output=None, noise=None, **scalars, generator=bits.ctypes.bit_generator.value
    )
    np.testing.assert_array_equal(noise, rrelu(x, **scalars)[1])


@pytest.mark.parametrize("generator", [0, np.random.PCG64(0), np.random.RandomState(0)])
def test_rrelu_refuses_anything_but_a_generator(generator):
    with pytest.raises(TypeError, match=r"generator is of type \w+, expected a numpy"):
        thnn_cy.RReLU_updateOutput(np.ones(3), generator=generator)


@pytest.mark.parametrize("step", [1, 2])
def test_rrelu_needs_and_writes_noise_only_in_training(step):
    x, noise = -np.ones(4), np.full(4 * step, 7.0)[::step]
    assert thnn_cy.RReLU_updateOutput(x, train=False)[1] is None
    assert thnn_cy.RReLU_updateOutput(x, noise=noise, train=False)[1] is noise
    assert (noise == 7).all()
    with pytest.raises(ValueError, match="noise is missing"):
        thnn_cy.RReLU_updateGradInput(x, x)
