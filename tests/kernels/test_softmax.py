"""SoftMax and LogSoftMax."""

import numpy as np
import pytest
from support.checks import (
    TOLERANCE,
    assert_close,
    assert_gradient,
    normal,
    on_any_threads,
    unwritten,
)

import thnn_cy

both = pytest.mark.parametrize("name", ["SoftMax", "LogSoftMax"])


def sums(x, axis):
    """NumPy adds pairwise, and so without drift, only along a contiguous axis."""
    return np.expand_dims(np.moveaxis(x, axis, -1).copy().sum(-1), axis)


def definition(name, x):
    axis = 1 - x.ndim % 2
    shifted = np.moveaxis(x - x.max(axis, keepdims=True).astype(np.float64), axis, -1).copy()
    logs = np.moveaxis(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)), -1, axis)
    return np.exp(logs) if name == "SoftMax" else logs


def gradient(name, y, g):
    y, g, axis = y.astype(np.longdouble), g.astype(np.longdouble), 1 - y.ndim % 2
    if name == "SoftMax":
        return y * (g - sums(g * y, axis))
    return g - np.exp(y.astype(np.float64)) * sums(g, axis)


def passes(name, x, g):
    y = thnn_cy.updateOutput(name, x, unwritten(x.shape, x.dtype))
    return y, thnn_cy.updateGradInput(name, x, g, unwritten(x.shape, x.dtype), y)


@both
def test_matches_the_definition(name, dtype, isa, rng):
    shapes = [tuple(rng.integers(1, 12, rank)) for rank in (1, 2, 3, 4) * 4]
    shapes += [(600, 3), (2, 1100), (3, 23, 25), (2, 70, 1, 67), (3, 5, 1, 1)]
    for shape in shapes + [(37, n) for n in range(1, 70, 3)]:
        x, g = normal(rng, shape, dtype), normal(rng, shape, dtype)
        y, grad_x = passes(name, x, g)
        assert_close(y, definition(name, x))
        assert_close(grad_x, gradient(name, y, g))
        np.testing.assert_array_equal(thnn_cy.updateGradInput(name, x, g, g, y), grad_x)
        np.testing.assert_array_equal(thnn_cy.updateOutput(name, x, x), y)


@both
@pytest.mark.parametrize("shape", [(5,), (2, 5), (3, 2, 2), (2, 3, 2, 2)])
def test_gradient(name, shape, rng):
    x, g = rng.standard_normal((2, *shape))
    assert_gradient(lambda: thnn_cy.updateOutput(name, x), x, g, passes(name, x, g)[1])


@both
@pytest.mark.parametrize(
    "shape", [(9001, 10), (99, 999), (2, 140_001), (2, 9, 71, 71), (50_001, 1, 3), (2, 3000, 9, 9)]
)
def test_same_bits_on_any_threads(name, shape, dtype, rng):
    x, g = rng.standard_normal((2, *shape), dtype)
    y, grad_x = on_any_threads(lambda: passes(name, x, g))
    assert_close(y, definition(name, x))
    assert_close(grad_x, gradient(name, y, g))


@both
@pytest.mark.parametrize("shape", [(2**20,), (8, 2**17), (2**19, 1, 2), (8, 2**16, 1, 2)])
def test_long_sums_do_not_drift(name, shape, dtype):
    x, g = np.full((2, *shape), 0.1, dtype)
    limit = TOLERANCE[x.dtype] / (10 if dtype == np.float32 else 2)
    np.moveaxis(x, 1 - x.ndim % 2, 0)[0] = 1
    y, grad_x = passes(name, x, g)
    np.testing.assert_allclose(y, definition(name, x), rtol=limit)
    scale = np.exp(y) * x.shape[1 - x.ndim % 2] if name == "LogSoftMax" else y
    assert (abs(grad_x - gradient(name, y, g)) <= limit * 0.1 * scale).all()


@pytest.mark.parametrize("shape", [(2**20,), (2**19, 1, 2)])
def test_the_likeliest_class_gets_a_long_sum_that_cancels(shape, isa, rng):
    x, g = np.zeros(shape, np.float32), rng.uniform(-1, 1, shape)
    x[0], g = 30, np.float32(g - g.mean(0))
    y, grad_x = passes("LogSoftMax", x, g)
    assert_close(grad_x, gradient("LogSoftMax", y, g))


@pytest.mark.parametrize("shape", [(9, 20), (9, 20, 2, 3)])
def test_the_gradient_at_a_nearly_certain_class_keeps_its_digits(shape, dtype, isa, rng):
    y, g = rng.uniform(-21, -18, shape).astype(dtype), np.zeros(shape, dtype)
    y[:, 3] = np.log1p(np.exp(y[:, 3]) - np.exp(y).sum(1))
    g[:, 3], g[:, 4] = -0.3, -1e-10 if dtype == np.float32 else 0
    wide = np.longdouble(y)
    want = g - np.exp(wide) * g.sum(1, np.longdouble, keepdims=True)
    want[:, 3] = -g[:, 4] - np.expm1(wide[:, 3]) * g.sum(1, np.longdouble)
    assert_close(thnn_cy.LogSoftMax_updateGradInput(y, g, None, y), want)


@both
def test_same_bits_wherever_the_output_lies(name, dtype, isa, rng):
    x, g = rng.standard_normal((2, 3, 601), dtype)
    y, grad_x = passes(name, x, g)
    for start in range(16):
        out = np.empty(start + x.size, dtype)[start:].reshape(x.shape)
        np.testing.assert_array_equal(thnn_cy.updateOutput(name, x, out), y)
        np.testing.assert_array_equal(thnn_cy.updateGradInput(name, x, g, out, y), grad_x)


@pytest.mark.parametrize("as_columns", [False, True])
def test_extreme_values_stay_in_their_line(as_columns, dtype, isa):
    inf, nan, half, most = np.inf, np.nan, np.log(0.5), np.finfo(dtype).max
    lines = [
        ([1e8, 1e8, -inf], [half, half, -inf]),
        ([1000, 0, -inf], [0, -1000, -inf]),
        ([most, -most, most], [half, -inf, half]),
        ([-most, -most, -inf], [half, half, -inf]),
        ([1, nan, 2], [nan] * 3),
        ([1, inf, 2], [nan] * 3),
        ([-inf] * 3, [nan] * 3),
    ]
    x, logs = np.array(lines, dtype).transpose(1, 0, 2)
    if as_columns:
        x, logs = x.T[:, None], logs.T[:, None]
    np.testing.assert_allclose(thnn_cy.LogSoftMax_updateOutput(x), logs, rtol=1e-6)
    np.testing.assert_allclose(thnn_cy.SoftMax_updateOutput(x), np.exp(logs), rtol=1e-6)


@both
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (0, 3, 2, 2), (3, 0, 2)])
def test_an_empty_input(name, shape):
    x = np.empty(shape)
    assert [array.shape for array in passes(name, x, x)] == [shape, shape]


@both
@pytest.mark.parametrize("rank", [0, 5])
def test_other_ranks_are_refused(name, rank):
    with pytest.raises(ValueError, match=r"input has shape .*, expected \(C,\), "):
        thnn_cy.updateOutput(name, np.ones((2,) * rank))
