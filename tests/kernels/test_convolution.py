"""SpatialConvolutionMM: every algorithm against the definition."""

import subprocess
import sys

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, on_any_threads, unwritten
from support.convolution_cases import ALGORITHMS, Problem, random_problem

import thnn_cy

forward = thnn_cy.SpatialConvolutionMM_updateOutput
backward = thnn_cy.SpatialConvolutionMM_updateGradInput
accumulate = thnn_cy.SpatialConvolutionMM_accGradParameters


@pytest.fixture(params=ALGORITHMS, autouse=True)
def algorithm(request):
    with thnn_cy.use_convolution(request.param):
        yield request.param


def assert_passes(got, problem, algorithm):
    problem.assert_took(algorithm)
    for result, expected in zip(got, problem.definition(), strict=True):
        assert_close(result, expected)


def test_random_shapes_match_the_definition(algorithm, dtype, isa, rng):
    fallbacks = []
    for _ in range(40):
        problem = random_problem(rng, dtype)
        assert_passes(problem.passes(), problem, algorithm)
        fallbacks += problem.fallbacks
    assert algorithm in ("auto", "winograd") or not fallbacks
    # Winograd's guards distrust results that are small by chance, or that see only padding.
    assert fallbacks.count("output") + fallbacks.count("grad_input") <= 4
    assert fallbacks.count("grad_parameters") <= 15


@pytest.mark.parametrize("width", [8, 9, 16, 17, 18, 32, 33, 34, 67])
def test_a_stride_of_two_at_the_edges_of_its_vectors(width, algorithm, dtype, isa, rng):
    for kernel, pad in ((2, 0), (3, 1), (4, 1), (5, 2), (7, 20)):
        problem = Problem.draw(rng, dtype, (2, 3, 5, width), 5, (3, kernel), (1, 2), (1, pad))
        assert_passes(problem.passes(), problem, algorithm)
        assert not problem.fallbacks


@pytest.mark.parametrize("stride", [(2, 2), (1, 2), (2, 1), (2, 4)])
@pytest.mark.parametrize("kernel", [(3, 3), (3, 4), (4, 3), (5, 7), (1, 3)])
def test_phases_of_unequal_length(kernel, stride, algorithm, dtype, isa, rng):
    problem = Problem.draw(rng, dtype, (1, 11, 13, 14), 9, kernel, stride, (1, 2))
    assert_close(problem.output(), problem.definition()[0])
    problem.assert_took(algorithm)
    assert not problem.fallbacks


LARGE = {
    "many boxes": ((5, 9, 61, 47), 20, (3, 3), (1, 1), (1, 1)),
    "many small images": ((150, 10, 5, 3), 18, (3, 3), (1, 1), (1, 1)),
    "many planes": ((1, 270, 7, 9), 290, (3, 3), (1, 1), (1, 1)),
    "wide rows": ((1, 3, 4, 5003), 7, (3, 5), (1, 1), (0, 2)),
    "strided stem": ((2, 3, 70, 75), 33, (7, 7), (2, 2), (3, 3)),
    "pointwise": ((2, 300, 19, 23), 70, (1, 1), (1, 1), (0, 0)),
    "stride beyond the kernel": ((3, 40, 31, 30), 50, (1, 2), (2, 3), (0, 0)),
    "deep rows that end in part of a vector": ((2, 70, 9, 23), 7, (3, 3), (1, 1), (1, 1)),
    "small pointwise images": ((37, 530, 3, 7), 50, (1, 1), (1, 1), (0, 0)),
    "few pointwise filters": ((2, 45, 30, 37), 3, (1, 1), (1, 1), (0, 0)),
    "pointwise expansion": ((3, 19, 30, 37), 310, (1, 1), (1, 1), (0, 0)),
    "many filters on a small strided image": ((2, 61, 13, 11), 150, (3, 3), (2, 2), (1, 1)),
    "kernel as large as the image": ((70, 21, 5, 6), 40, (5, 5), (1, 1), (0, 0)),
    "long runs of boxes": ((1, 1, 700, 800), 2, (2, 2), (1, 1), (0, 0)),
}


@pytest.mark.parametrize("shape", LARGE)
def test_large_shapes_give_the_same_bits_on_any_threads(shape, algorithm, dtype, rng):
    problem = Problem.draw(rng, dtype, *LARGE[shape])
    assert_passes(on_any_threads(problem.passes), problem, algorithm)
    # With so few results to a tile, all of them are now and then far below the terms.
    assert set(problem.fallbacks) <= ({"grad_input"} if problem.x.shape[1] == 1 else set())


@pytest.mark.parametrize(("width", "outputs"), [(75, 3), (2, 70)])
def test_very_deep_filters(width, outputs, rng):
    x = rng.random((66_000, 1, width), np.float32)
    weight = rng.random((outputs, 66_000, 1, 1), np.float32) - 0.5
    bias = rng.random(outputs, np.float32)
    want = np.tensordot(weight[..., 0, 0].astype(float), x, 1) + bias[:, None, None]
    assert_close(forward(x, None, weight, bias), want)


def test_a_very_deep_filter_does_not_drift():
    x, weight = np.full((5000, 10, 11), 0.7, np.float32), np.ones((2, 5000, 10, 10), np.float32)
    assert_close(forward(x, None, weight), np.full((2, 1, 2), 350_000))


def test_gradients_match_finite_differences(isa, rng):
    problem = Problem.draw(rng, np.float64, (2, 2, 6, 5), 3, (3, 2), (2, 1), (1, 2))
    _, *gradients = problem.passes()
    for value, gradient in zip((problem.x, problem.weight, problem.bias), gradients, strict=True):
        assert_gradient(problem.output, value, problem.grad_output, gradient)


def test_parameter_gradients_are_scaled_and_added(dtype, rng):
    problem = Problem.draw(rng, dtype, (2, 9, 8, 8), 10, (3, 3))
    grad_weight, grad_bias = problem.weight.copy(), problem.bias.copy()
    accumulate(problem.x, problem.grad_output, grad_weight, grad_bias, scale=-0.5)
    _, _, weight_sum, bias_sum = problem.definition()
    assert_close(grad_weight, problem.weight - 0.5 * weight_sum)
    assert_close(grad_bias, problem.bias - 0.5 * bias_sum)


def test_transposed_weight_and_broadcast_gradient(dtype):
    x = np.arange(9, dtype=dtype).reshape(1, 3, 3)
    weight = np.array([[1, 2], [3, 4]], dtype).T[None, None]
    ones, grad_weight = np.broadcast_to(dtype(1), (1, 2, 2)), np.zeros((1, 1, 2, 2), dtype)
    accumulate(x, ones, grad_weight)
    assert_close(forward(x, None, weight).ravel(), [25, 35, 55, 65])
    assert_close(backward(x, ones, None, weight).ravel(), [1, 4, 3, 3, 10, 7, 2, 6, 4])
    assert_close(grad_weight.ravel(), [8, 12, 20, 24])


def test_empty_batch(dtype):
    x, weight = np.ones((0, 2, 4, 4), dtype), np.ones((3, 2, 3, 3), dtype)
    output = forward(x, None, weight)
    assert output.shape == (0, 3, 2, 2)
    assert backward(x, output, None, weight).shape == x.shape
    accumulate(x, output, weight)
    assert (weight == 1).all()


def test_old_buffers_never_reach_a_result(dtype):
    output, stale = unwritten((1, 1, 2, 2), dtype), unwritten(99, dtype)
    x, weight = np.ones((1, 2, 4, 4), dtype), np.ones((1, 2, 3, 3), dtype)
    forward(x * np.nan, None, weight)
    assert_close(forward(x, output, weight, None, stale, stale), np.full(output.shape, 18))


def test_infinite_weight_over_padding(dtype):
    weight = np.ones((1, 1, 3, 3), dtype)
    weight[0, 0, 0, 0] = np.inf
    output = forward(np.ones((1, 2, 2), dtype), None, weight, padW=1, padH=1)
    np.testing.assert_array_equal(output.ravel(), [np.nan, np.nan, np.nan, np.inf])


def test_denormal_weights_are_kept():
    output = forward(np.ones((1, 3, 3), np.float32), None, np.full((1, 1, 3, 3), 1e-40, np.float32))
    assert_close(output, [[[9 * np.float32(1e-40)]]])


def test_long_sums_do_not_drift():
    x = np.ones((1, 1, 1026, 1026), np.float32)
    grad_weight, grad_bias = np.zeros((1, 1, 3, 3), np.float32), np.zeros(1, np.float32)
    accumulate(x, np.full((1, 1, 1024, 1024), 0.1, np.float32), grad_weight, grad_bias)
    assert grad_bias.item() == pytest.approx(104857.6, rel=1e-6)
    assert_close(grad_weight, np.full(grad_weight.shape, 104857.6))

    deep = np.full((1, 30000, 3, 3), 0.1, np.float32)
    assert_close(forward(deep, None, np.ones_like(deep)).ravel(), [27000])


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel"),
    [
        ((5000, 1, 3, 3), 1, (1, 1)),
        ((5000, 3, 1, 9), 4, (1, 3)),
        ((1, 1, 100_000, 3), 1, (3, 3)),
        ((40, 2, 300, 300), 2, (3, 3)),
    ],
)
def test_weight_gradients_of_tiny_or_narrow_images_do_not_drift(shape, outputs, kernel):
    size = np.subtract(shape[2:], kernel) + 1
    grad_weight = np.zeros((outputs, shape[1], *kernel), np.float32)
    x, g = np.full(shape, 0.1, np.float32), np.full((shape[0], outputs, *size), 0.1, np.float32)
    accumulate(x, g, grad_weight)
    assert_close(grad_weight, np.full(grad_weight.shape, 0.01 * shape[0] * size.prod()))


def test_huge_stride_and_padding(dtype):
    big = 2**31 - 1
    x, weight = np.full((1, 2, 2), 2, dtype), np.full((1, 1, 2, 2), 3, dtype)
    scalars = {"dW": big, "dH": big, "padW": big, "padH": big}
    output = forward(x, None, weight, **scalars)
    assert_close(output[0], [[0, 0, 0], [0, 24, 0], [0, 0, 0]])
    assert_close(backward(x, np.ones_like(output), None, weight, **scalars), weight[0])
    accumulate(x, np.ones_like(output), weight, **scalars)
    assert_close(weight, np.full(weight.shape, 5))


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss counts in other units")
def test_scratch_follows_neither_kernel_area_nor_batch(algorithm):
    script = f"""
import resource, numpy as np, thnn_cy
thnn_cy.set_num_threads(2)
image, wide = np.ones((1, 1, 256, 256)), np.ones((1, 1, 31, 31))
batch, small = np.ones((600, 8, 32, 32)), np.ones((8, 8, 3, 3))
result = batch.copy()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with thnn_cy.use_convolution("{algorithm}"):
    assert np.allclose(thnn_cy.SpatialConvolutionMM_updateOutput(image, None, wide), 961)
    thnn_cy.SpatialConvolutionMM_updateOutput(batch, result, small, padW=1, padH=1)
    thnn_cy.SpatialConvolutionMM_accGradParameters(batch, result, small, padW=1, padH=1)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", script]))
    assert kilobytes < 24_000
