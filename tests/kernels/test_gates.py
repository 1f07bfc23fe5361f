"""GatedLinear, GRUFused and LSTMFused."""

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, normal, on_any_threads, unwritten

import thnn_cy


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def assert_all_close(got, want):
    for array, exact in zip(got, want, strict=True):
        assert_close(array, exact)


def gated(x, g, dim):
    y = thnn_cy.GatedLinear_updateOutput(x, unwritten(g.shape, g.dtype), dim)
    return y, thnn_cy.GatedLinear_updateGradInput(x, g, unwritten(x.shape, x.dtype), dim)


def gated_definition(x, g, dim):
    a, b = np.split(x.astype(np.float64), 2, dim)
    return a * sigmoid(b), np.concatenate([g * sigmoid(b), g * a * sigmoid(b) * sigmoid(-b)], dim)


def gated_arrays(rng, shape, dim, dtype):
    doubled = (*shape[:dim], 2 * shape[dim], *shape[dim + 1 :])
    return normal(rng, doubled, dtype), normal(rng, shape, dtype)


def test_gated_linear_matches_the_definition_along_any_axis(dtype, isa, rng):
    for shape in [(0, 3), *(tuple(rng.integers(1, 9, rank)) for rank in (1, 2, 3, 4, 5) * 2)]:
        for dim in range(len(shape)):
            x, g = gated_arrays(rng, shape, dim, dtype)
            assert_all_close(gated(x, g, dim), gated_definition(x, g, dim))
        assert_all_close(gated(x, g, None), gated_definition(x, g, -1))


@pytest.mark.parametrize("dim", [0, 1])
def test_gated_linear_gives_the_same_bits_on_any_threads(dim, dtype, rng):
    x, g = gated_arrays(rng, (1001, 99), dim, dtype)
    assert_all_close(on_any_threads(lambda: gated(x, g, dim)), gated_definition(x, g, dim))


def test_gated_linear_gradient(rng):
    x, g = gated_arrays(rng, (2, 3, 2), 1, np.float64)
    assert_gradient(lambda: gated(x, g, 1)[0], x, g, gated(x, g, 1)[1])


def test_gated_linear_saturates_and_keeps_nan(dtype, isa):
    x, g = np.array([2, 2, 2, 1000, -1000, np.nan], dtype), np.ones(3, dtype)
    assert_all_close(gated(x, g, 0), ([2, 0, np.nan], [1, 0, np.nan, 0, 0, np.nan]))


def test_gated_linear_needs_an_even_axis():
    for dim, message in ((0, "an even size"), (2, "dim is 2, expected 0 to 1"), (-1, "dim is -1")):
        with pytest.raises(ValueError, match=message):
            thnn_cy.GatedLinear_updateOutput(np.ones((3, 4)), dim=dim)


# Each of these takes input, hidden, bias1, bias2, the state and the gradients of the outputs. It
# returns the outputs, stacked, and the gradients of input, hidden and the state.
def gru(x, hidden, bias1, bias2, state, g):
    y, storage = thnn_cy.GRUFused_updateOutput(x, hidden, bias1, bias2, state)
    return y[None], *thnn_cy.GRUFused_updateGradInput(gradOutput=g[0], storage=storage)


def lstm(x, hidden, bias1, bias2, state, g):
    gates = x.copy()
    y, cell = thnn_cy.LSTMFused_updateOutput(gates, hidden, bias1, bias2, state)
    by_gates, by_state = thnn_cy.LSTMFused_updateGradInput(gates, None, state, cell, *g)
    return np.stack([y, cell]), by_gates, by_gates, by_state


def gru_definition(a, h, state, g):
    a, h = np.split(a, 3, -1), np.split(h, 3, -1)
    r, z = sigmoid(a[0] + h[0]), sigmoid(a[1] + h[1])
    n = np.tanh(a[2] + r * h[2])
    dn = g[0] * (1 - z) * (1 - n * n)
    gates = [dn * h[2] * r * (1 - r), g[0] * (state - n) * z * (1 - z)]
    both = [np.concatenate([*gates, last], -1) for last in (dn, dn * r)]
    return [n + z * (state - n)], *both, g[0] * z


def lstm_definition(a, h, state, g):
    i, f, _, o = np.split(sigmoid(a + h), 4, -1)
    c = np.tanh(np.split(a + h, 4, -1)[2])
    cell = f * state + i * c
    t = np.tanh(cell)
    d = g[0] * o * (1 - t * t) + g[1]
    gates = [d * c * i * (1 - i), d * state * f * (1 - f), d * i * (1 - c * c)]
    gates = np.concatenate([*gates, g[0] * t * o * (1 - o)], -1)
    return [o * t, cell], gates, gates, d * f


CELLS = {gru: (3, 1, gru_definition), lstm: (4, 2, lstm_definition)}
each_cell = pytest.mark.parametrize("cell", CELLS)


def cell_arrays(cell, rng, shape, dtype, biased=True):
    gates, outputs, _ = CELLS[cell]
    wide = (*shape[:-1], gates * shape[-1])
    shapes = (wide, wide, *[wide[-1:] if biased else None] * 2, shape, (outputs, *shape))
    return [each and normal(rng, each, dtype) for each in shapes]


def definition(cell, *arrays):
    x, hidden, bias1, bias2, state, g = (0 if a is None else a.astype(np.float64) for a in arrays)
    return CELLS[cell][2](x + bias1, hidden + bias2, state, g)


@each_cell
@pytest.mark.parametrize("biased", [False, True])
def test_a_cell_matches_the_definition(cell, biased, dtype, isa, rng):
    for shape in [(0, 4), (19,), *rng.integers((2, 1), (6, 50), (10, 2)).tolist()]:
        arrays = cell_arrays(cell, rng, shape, dtype, biased)
        assert_all_close(cell(*arrays), definition(cell, *arrays))


@each_cell
@pytest.mark.parametrize("shape", [(1, 30_001), (301, 99)])
def test_a_cell_gives_the_same_bits_on_any_threads(cell, shape, dtype, rng):
    arrays = cell_arrays(cell, rng, shape, dtype)
    assert_all_close(on_any_threads(lambda: cell(*arrays)), definition(cell, *arrays))


@each_cell
def test_a_cells_gradients(cell, rng):
    x, hidden, _, _, state, g = arrays = cell_arrays(cell, rng, (2, 3), np.float64)
    for array, gradient in zip((x, hidden, state), cell(*arrays)[1:], strict=True):
        assert_gradient(lambda: cell(*arrays)[0], array, g, gradient)


@each_cell
def test_a_cell_saturates_and_keeps_nan_in_its_unit(cell, dtype, isa, rng):
    arrays = cell_arrays(cell, rng, (3, 9), dtype)
    arrays[0][0] *= 1e20
    arrays[0][1, 4] = np.nan
    assert_all_close(cell(*arrays), definition(cell, *arrays))


@each_cell
@pytest.mark.parametrize("missing", [2, 3])
def test_a_cell_takes_both_biases_or_none(cell, missing, rng):
    arrays = cell_arrays(cell, rng, (2, 3), np.float64)
    arrays[missing] = None
    with pytest.raises(ValueError, match="one of bias1 and bias2 is missing"):
        cell(*arrays)
