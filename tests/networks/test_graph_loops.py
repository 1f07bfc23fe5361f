"""Loops along a sequence, against a plain loop in NumPy."""

import numpy as np
import pytest
from support.graphs import assert_close, compiled, defined, graph_of

from thnn_cy.graph.building.loops import scanned
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.passes import PASSES
from thnn_cy.graph.values import constant


def loop_over(x, first, matrix, reverse=False):
    """The second state is the first one's previous value, so the body hands an input on."""

    def step(element, latest, older):
        total = apply("add", apply("add", Matmul()(latest, matrix), element), older)
        return apply("tanh", total), latest

    return scanned(step, [x], [first, constant(np.zeros(first.shape, x.dtype))], reverse)


@pytest.mark.parametrize("fed", [False, True], ids=["constant weight", "fed weight"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 7])
def test_a_loop_gives_every_state_after_every_time(length, reverse, fed, dtype, rng):
    shapes = (length, 3, 5), (3, 5), (5, 5)
    arrays = x, latest, matrix = [rng.uniform(-0.5, 0.5, shape).astype(dtype) for shape in shapes]
    expected, older = np.empty((2, *x.shape), dtype), 0
    for time in range(length)[:: -1 if reverse else 1]:
        expected[:, time] = latest, older = np.tanh(latest @ matrix + x[time] + older), latest

    def build(x, first, weight):
        return loop_over(x, first, weight if fed else constant(matrix), reverse)

    assert_close(np.stack(defined(build, *arrays)), expected)
    for passes in (), PASSES:
        assert_close(np.stack(compiled(build, *arrays, passes=passes)[0]), expected)


def test_the_graph_of_a_loop_does_not_grow_with_its_length():
    def build(x, first):
        return loop_over(x, first, constant(np.eye(4)))

    short, long = (graph_of(build, np.ones((n, 1, 4)), np.ones((1, 4))) for n in (2, 500))
    assert len(short.nodes()) == len(long.nodes())
