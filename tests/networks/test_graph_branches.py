"""Parallel convolutions whose results are added."""

import functools

import numpy as np
import pytest
from support.banded_cases import convolution, image
from support.graphs import check, graph_of

from thnn_cy.graph.operators.convolution import Convolution
from thnn_cy.graph.operators.elementwise import Elementwise, apply
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes.branches import merge_branches
from thnn_cy.graph.values import constant

add = Elementwise("add")


def normalised(rng, layer=lambda x: x):
    scale, bias = constant(image(rng, 6, 1, 1)), constant(image(rng, 6, 1, 1))
    return lambda x: add(bias, apply("multiply", layer(x), scale))


def layer(rng, height, width, stride=1, dilation=1, groups=1, shift=0):
    pads = [(k, k // 2 * dilation) for k in (height, width)]
    windows = tuple(Window(k, stride, pad + shift, pad - shift, dilation) for k, pad in pads)
    weight = constant(image(rng, 6, 6 // groups, height, width))
    return lambda x: Convolution(windows, groups)(x, weight)


def layers_left(rng, branches):
    def build(x):
        return functools.reduce(add, [branch(x) for branch in branches])

    x = image(rng, 2, 6, 7, 8)
    check(build, x, passes=[merge_branches])
    nodes = merge_branches(graph_of(build, x)).nodes()
    return sum(isinstance(node.operator, Convolution) for node in nodes)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernels", [[(1, 1), (3, 3), (3, 3)], [(3, 3), (3, 1), (1, 3)]], ids=str)
def test_branches_with_batch_norms_become_one_layer(kernels, stride, groups, rng):
    branches = [normalised(rng, layer(rng, *size, stride, groups=groups)) for size in kernels]
    assert layers_left(rng, [normalised(rng)] * (stride == 1) + branches) == 1


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"height": 5, "width": 5}, {"dilation": 2}, 1),
        ({"height": 5, "width": 5}, {"shift": 1}, 1),
        ({"dilation": 2}, {}, 2),
        ({"shift": 1}, {}, 2),
        ({"height": 1}, {"width": 1}, 2),
        ({"groups": 2}, {}, 2),
    ],
    ids=str,
)
def test_one_window_must_hold_the_taps_of_the_other(first, second, count, rng):
    branches = [layer(rng, **{"height": 3, "width": 3} | own) for own in (first, second)]
    assert layers_left(rng, branches) == count


def test_branches_that_are_not_linear_in_one_input_stay_apart(rng):
    first, second = layer(rng, 3, 3), layer(rng, 1, 1)
    assert layers_left(rng, [first, lambda x: second(apply("tanh", x))]) == 2
    assert layers_left(rng, [first, lambda x: apply("tanh", second(x))]) == 2
    assert layers_left(rng, [first, convolution(rng, 6, 6, low=0)]) == 2


@pytest.mark.parametrize("read", range(4))
def test_a_branch_that_is_also_an_output_stays(read, rng):
    first, second, norm = layer(rng, 3, 3), layer(rng, 1, 1), normalised(rng)

    def build(x):
        inner = [a := first(x), b := second(x), norm(a), norm(b)]
        return [add(*inner[2:]), inner[read]]

    graph = graph_of(build, image(rng, 1, 6, 4, 4))
    assert merge_branches(graph) is graph


def test_branches_stay_apart_if_their_weight_would_overflow():
    weight, pointwise = constant(np.full((1, 1, 1), 3e38, np.float32)), Convolution((Window(1),))
    x = np.full((1, 1, 4), 1e-30, np.float32)
    check(lambda x: add(pointwise(x, weight), pointwise(x, weight)), x, passes=[merge_branches])
