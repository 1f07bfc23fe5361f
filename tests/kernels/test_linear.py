"""Linear, the fully connected engine under it, and through them the GEMM."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import assert_close, guarded, normal, on_any_threads, unwritten
from support.kept_plans import latest_algorithm

import thnn_cy
from thnn_cy import nn


def all_passes(x, weight, bias, grad):
    output, grad_x = unwritten(grad.shape, x.dtype), unwritten(x.shape, x.dtype)
    grad_weight, grad_bias = guarded(weight), guarded(bias)
    thnn_cy.Linear_updateOutput(x, output, weight, bias)
    thnn_cy.Linear_updateGradInput(x, grad, grad_x, weight)
    thnn_cy.Linear_accGradParameters(
        x, grad, bias=bias, gradWeight=grad_weight, gradBias=grad_bias, scale=-4
    )
    return output, grad_x, grad_weight, grad_bias


def draw(rng, dtype, batch, inputs, outputs):
    shapes = (batch, inputs), (outputs, inputs), (outputs,), (batch, outputs)
    return [normal(rng, shape, dtype) for shape in shapes]


def assert_definition(results, arrays):
    x, weight, bias, grad = (array.astype(float) for array in arrays)
    wanted = x @ weight.T + bias, grad @ weight, weight - 4 * grad.T @ x, bias - 4 * grad.sum(0)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


def test_every_shape_of_tile_matches_the_definition(dtype, isa, rng):
    """The gradients have the batch or the outputs as their rows, and the inputs as columns."""
    for rows in (*range(14), 17):
        for columns in (1, 2, 3, 4, 6, 8, 13, 16, 24, 32, 48, 64, 81):
            arrays = draw(rng, dtype, rows, columns, rows + 9)
            assert_definition(all_passes(*arrays), arrays)


@pytest.mark.parametrize(
    ("sizes", "forward", "backward"),
    [
        ((1, 2500, 70), "dots", "streamed"),
        ((15, 1100, 1300), "dots", "streamed"),
        ((16, 300, 401), "transposed", "gemm"),
        ((300, 70, 310), "transposed", "gemm"),
        ((530, 290, 270), "gemm", "gemm"),
        ((900, 513, 3), "gemm", "gemm"),
    ],
)
def test_each_algorithm_gives_the_same_bits_on_any_threads(
    sizes, forward, backward, dtype, isa, rng
):
    x, weight, _, grad = arrays = draw(rng, dtype, *sizes)
    assert_definition(on_any_threads(lambda: all_passes(*arrays)), arrays)
    thnn_cy.Linear_updateOutput(x, None, weight)
    assert latest_algorithm() == forward
    thnn_cy.Linear_updateGradInput(x, grad, None, weight)
    assert latest_algorithm() == backward


@pytest.mark.parametrize(("batch", "inputs"), [(1, 100_000), (20, 30_000), (100_000, 9)])
def test_long_sums_do_not_drift(batch, inputs):
    x, weight = np.full((batch, inputs), 0.1, np.float32), np.ones((2, inputs), np.float32)
    assert_close(thnn_cy.Linear_updateOutput(x, None, weight), np.full((batch, 2), 0.1 * inputs))
    grad_weight, grad_bias = np.zeros_like(weight), np.zeros(2, np.float32)
    thnn_cy.Linear_accGradParameters(
        x,
        np.ones((batch, 2), np.float32),
        bias=grad_bias,
        gradWeight=grad_weight,
        gradBias=grad_bias,
    )
    assert_close(grad_weight, np.full(weight.shape, 0.1 * batch))
    assert_close(grad_bias, [batch, batch])


@pytest.mark.parametrize(("batch", "terms"), [(1, 2_000_000), (16, 500_000)])
def test_very_long_sums_do_not_drift(batch, terms):
    x, weight = np.full((batch, terms), 0.7, np.float32), np.ones((8, terms), np.float32)
    want = np.full((batch, 8), 0.7 * terms)
    assert_close(thnn_cy.Linear_updateOutput(x, None, weight), want)
    input = np.ones((batch, 8), np.float32)
    assert_close(thnn_cy.Linear_updateGradInput(input, x, None, weight.reshape(terms, 8)), want)


@pytest.mark.parametrize("batch", [64 * 512, 2_000_001])
def test_a_long_batch_adds_to_the_gradient(batch):
    x, grad_weight = np.full((batch, 1), 0.1, np.float32), np.full((1, 1), 5, np.float32)
    thnn_cy.Linear_accGradParameters(x, x, gradWeight=grad_weight)
    assert_close(grad_weight, [[5 + 0.01 * batch]])


def classifier():
    nn.manualSeed(1)
    first = nn.Linear(40, 70), nn.BatchNormalization(70), nn.ReLU()
    return nn.Sequential(*first, nn.Linear(70, 9, False), nn.LeakyReLU(0.2)).evaluate()


def test_a_frozen_linear_keeps_its_weight_packed_and_fuses_what_follows(rng):
    net = classifier()
    frozen = net.freeze()
    for shape in (40,), (0, 40), (2, 40), (9, 40):
        x = normal(rng, shape, np.float32)
        want = net.forward(np.atleast_2d(x)).reshape(*shape[:-1], 9)
        assert_close(pickle.loads(pickle.dumps(frozen)).forward(x), want)
        assert_close(frozen._compute(x, steps := []), want)
    assert [step.algorithm for step in steps] == ["prepacked"] * 2
    with pytest.raises(ValueError, match="input has 39 features, but weight expects 40"):
        frozen.forward(x[:, 1:])


def test_threads_share_a_frozen_linear_from_its_first_call(rng):
    inputs = [normal(rng, (200 - 4 * i, 40), np.float32) for i in range(50)]
    alone = list(map(classifier().freeze().forward, inputs))
    with ThreadPoolExecutor(6) as pool:
        for got, want in zip(pool.map(classifier().freeze().forward, inputs), alone, strict=True):
            np.testing.assert_array_equal(got, want)
