"""The operators that rearrange their arrays for the convolution engine.

Each is linear in its input and in its weight, so a plain forward definition also fixes its
gradients: a gradient's product with a direction equals gradOutput's with the response to it.
"""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.calls import parameters
from support.checks import (
    TOLERANCE,
    assert_close,
    assert_gradient,
    normal,
    on_any_threads,
    unwritten,
)

import thnn_cy


def between(rng, high, count=None):
    return rng.integers(1, np.add(high, 1), count)


def temporal(rng, scale):
    groups, kernel, stride = between(rng, [3, 5, 3])
    batch, length, features, outputs = between(rng, [4 * scale, 30 * scale**2, 20, 20])

    def define(x, w, b):
        windows = sliding_window_view(x.reshape(batch, -1, groups, features), kernel, 1)[
            :, ::stride
        ]
        filters = w.reshape(groups, outputs, kernel, features)
        y = np.einsum("nlgfk,gokf->nlgo", windows, filters, optimize=True)
        return y.reshape(batch, -1, len(b)) + b

    shapes = (batch, length + kernel, groups * features), (groups * outputs, kernel * features)
    return *shapes, (groups * outputs,), {"dW": stride, "groups": groups}, define


def rows(rng, scale, first):
    batch, length, features, kernel, stride = between(rng, [4 * scale, 30 * scale**2, 40, 5, 3])
    pad, order = rng.integers(3), (0, 2, 1) if first else (0, 1, 2)

    def define(x, w, b):
        padded = np.pad(x.transpose(order), [(0, 0), (pad, pad), (0, 0)])
        y = (sliding_window_view(padded, kernel, 1)[:, ::stride] * w[:, 0]).sum(-1) + b
        return y.transpose(order)

    shape = tuple(np.take([batch, length + kernel, features], order))
    scalars = {"dW": stride, "padW": pad, "featFirst": first}
    return shape, (features, 1, kernel), (features,), scalars, define


def depthwise(rng, scale):
    batch, planes, multiplier, kH, kW, dH, dW = between(rng, [3, 30, 3, 4, 4, 2, 2])

    def define(x, w, b):
        padded = np.pad(x, [(0, 0), (0, 0), (0, 0), (1, 1)])
        windows = sliding_window_view(padded, (kH, kW), (2, 3))[:, :, ::dH, ::dW]
        y = np.einsum("niyxhw,mihw->nimyx", windows, w) + b.T[..., None, None]
        return y.reshape(batch, -1, *y.shape[3:])

    shape = (batch, planes, *(between(rng, 9 * scale, 2) + 3))
    scalars = {"dW": dW, "dH": dH, "padW": 1}
    return shape, (multiplier, planes, kH, kW), (multiplier, planes), scalars, define


def connected(rng, scale, full):
    batch, inputs, outputs, count, kH, kW, dH, dW = between(rng, [3, 6, 6, 20 * scale, 4, 4, 2, 3])
    table = rng.integers([inputs, outputs], size=(count, 2))
    height, width = between(rng, 6 * scale, 2) + 3

    def define(x, w, b):
        if full:
            y = np.zeros((batch, outputs, (height - 1) * dH + kH, (width - 1) * dW + kW))
        else:
            y = np.zeros((batch, outputs, (height - kH) // dH + 1, (width - kW) // dW + 1))
        rows, columns = (x if full else y).shape[2:]
        for (i, o), kernel in zip(table, w, strict=True):
            for (h, v), factor in np.ndenumerate(kernel):
                window = np.s_[:, h : h + rows * dH : dH, v : v + columns * dW : dW]
                if full:
                    y[:, o][window] += factor * x[:, i]
                else:
                    y[:, o] += factor * x[:, i][window]
        return y + b[:, None, None]

    scalars = {"connTable": table, "dW": dW, "dH": dH}
    return (batch, inputs, height, width), (count, kH, kW), (outputs,), scalars, define


DRAWS = {
    "TemporalConvolution": temporal,
    "TemporalRowConvolution": partial(rows, first=False),
    "TemporalRowConvolution featFirst": partial(rows, first=True),
    "SpatialDepthWiseConvolution": depthwise,
    "SpatialConvolutionMap": partial(connected, full=False),
    "SpatialFullConvolutionMap": partial(connected, full=True),
}


class Problem:
    def __init__(self, name, rng, dtype, scale=1):
        *shapes, self.scalars, self.define = DRAWS[name](rng, scale)
        self.operator, self.arrays = name.split()[0], [normal(rng, s, dtype) for s in shapes]
        if "connTable" in self.scalars:
            self.scalars["connTable"] = self.scalars["connTable"].astype(dtype)
        self.expected = self.define(*(array.astype(float) for array in self.arrays))
        self.grad = normal(rng, self.expected.shape, dtype)

    def call(self, verb, **more):
        values = dict(zip(("input", "weight", "bias"), self.arrays, strict=True))
        name = f"{self.operator}_{verb}"
        taken = {key: values[key] for key, _, _ in parameters(name) if key in values}
        return getattr(thnn_cy, name)(**taken | self.scalars | more)

    def output(self):
        return self.call("updateOutput", output=unwritten(self.grad.shape, self.grad.dtype))

    def passes(self):
        x, weight, bias = self.arrays
        grad_x = unwritten(x.shape, x.dtype)
        self.call("updateGradInput", gradOutput=self.grad, gradInput=grad_x)
        sums = {"gradWeight": weight.copy(), "gradBias": bias.copy()}
        self.call("accGradParameters", gradOutput=self.grad, scale=-4, **sums)
        return (
            self.output(),
            grad_x,
            (weight - sums["gradWeight"]) / 4,
            (bias - sums["gradBias"]) / 4,
        )

    def check(self, results, rng):
        assert_close(results[0], self.expected)
        for i, gradient in enumerate(results[1:]):
            moved = [array.astype(float) for array in self.arrays]
            direction = rng.standard_normal(gradient.shape)
            moved[i] += direction
            terms = (self.define(*moved) - self.expected) * self.grad
            error = abs((gradient * direction).sum() - terms.sum())
            assert error <= TOLERANCE[gradient.dtype] * (1 + np.linalg.norm(terms))


@pytest.mark.parametrize("name", DRAWS)
def test_random_shapes_match_the_definition(name, dtype, isa, rng):
    for _ in range(12):
        problem = Problem(name, rng, dtype)
        problem.check(problem.passes(), rng)


@pytest.mark.parametrize("name", DRAWS)
def test_large_shapes_give_the_same_bits_on_any_threads(name, dtype, rng):
    for _ in range(4):
        problem = Problem(name, rng, dtype, scale=7)
        problem.check(on_any_threads(problem.passes), rng)


@pytest.mark.parametrize("name", DRAWS)
def test_gradients_match_finite_differences(name, rng):
    drawn = (Problem(name, rng, np.float64) for _ in range(20))
    problem = min(drawn, key=lambda each: sum(array.size for array in each.arrays))
    for value, gradient in zip(problem.arrays, problem.passes()[1:], strict=True):
        assert_gradient(problem.output, value, problem.grad, gradient)


@pytest.mark.parametrize("name", DRAWS)
def test_empty_batch(name, rng):
    problem = Problem(name, rng, np.float32)
    problem.arrays[0], problem.grad = problem.arrays[0][:0], problem.grad[:0]
    output, grad_x, grad_weight, grad_bias = problem.passes()
    assert len(output) == len(grad_x) == 0
    assert not grad_weight.any()
    assert not grad_bias.any()


@pytest.mark.parametrize("plane", [-1, 6, 0.5, np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("name", ["SpatialConvolutionMap", "SpatialFullConvolutionMap"])
def test_connections_are_range_checked(name, column, plane, rng):
    problem = Problem(name, rng, np.float32)
    problem.scalars["connTable"][-1, column] = plane
    sums = {"gradWeight": problem.arrays[1], "gradBias": problem.arrays[2]}
    for call in (
        problem.output,
        partial(problem.call, "updateGradInput", gradOutput=problem.grad),
        partial(problem.call, "accGradParameters", gradOutput=problem.grad, **sums),
    ):
        with pytest.raises(IndexError, match=r"connTable\["):
            call()


def test_a_plane_reaches_only_the_outputs_that_it_is_connected_to():
    x = np.stack([np.full((3, 3), np.nan), np.ones((3, 3))])
    table = np.array([[0.0, 0], [1, 1]])
    y = thnn_cy.SpatialConvolutionMap_updateOutput(x, None, np.ones((2, 3, 3)), np.ones(3), table)
    np.testing.assert_array_equal(y.ravel(), [np.nan, 10, 1])


def test_depthwise_takes_a_gradient_with_its_planes_split(rng):
    problem = Problem("SpatialDepthWiseConvolution", rng, np.float32)
    split = problem.grad.reshape(*problem.arrays[0].shape[:2], -1, *problem.grad.shape[2:])
    assert_close(problem.call("updateGradInput", gradOutput=split), problem.passes()[1])


def test_many_chunks_of_sequences_add_to_the_gradients():
    x = np.ones((24 * 130, 12_000, 1), np.float32)
    grad_weight, grad_bias = np.full((1, 1), 5, np.float32), np.full(1, 7, np.float32)
    thnn_cy.TemporalConvolution_accGradParameters(x, x, grad_weight, grad_bias, scale=1e-6)
    assert_close(grad_weight, [[5 + 1e-6 * x.size]])
    assert_close(grad_bias, [7 + 1e-6 * x.size])


@pytest.mark.parametrize("operator", ["SpatialConvolutionMap", "SpatialFullConvolutionMap"])
@pytest.mark.parametrize("count", [128, 8200])
def test_many_connections_to_one_plane_do_not_drift(operator, count):
    x, bias = np.full((2, 2, 3, 3), 0.1, np.float32), np.float32([3, 4])
    table = np.float32([[0, 1]] * count + [[1, 0]])
    layer = {"input": x, "weight": np.ones((count + 1, 1, 1), np.float32), "connTable": table}
    sums = np.broadcast_to(np.reshape([0.1, 0.1 * count], (2, 1, 1)), x.shape)
    assert_close(thnn_cy.updateOutput(operator, bias=bias, **layer), sums + bias[:, None, None])
    assert_close(thnn_cy.updateGradInput(operator, gradOutput=x, **layer), sums[:, ::-1])
