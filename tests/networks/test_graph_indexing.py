"""The native steps of Pad, Gather and Lookup."""

import numpy as np
import pytest
from support.graphs import check, compiled

from thnn_cy.graph.operators.elementwise import Cast, apply
from thnn_cy.graph.operators.indexing import Gather, Pad
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.rearranging import Transpose
from thnn_cy.graph.values import constant


def random_input(rng):
    """An array, and a Transpose that gives it another order."""
    shape = rng.choice([1, 2, 3, 5, 18], rng.integers(1, 5))
    x = rng.integers(1000, size=shape).astype(rng.choice(["f4", "f8", "i4", "i8"]))
    return x, Transpose(tuple(rng.permutation(x.ndim).tolist()))


def after(first, operator, *constants):
    return lambda x: operator(first(x), *map(constant, constants))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode, rng):
    for _ in range(40):
        x, transpose = random_input(rng)
        widths = rng.choice([0, 0, 1, 2, 4, 11], (x.ndim, 2)).tolist()
        check(after(transpose, Pad(tuple(map(tuple, widths)), mode, 7)), x, tolerance=1e-300)


def test_an_empty_array_is_padded():
    check(Pad(((1, 0), (2, 1)), "constant", np.nan), np.zeros((3, 0)))


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_wide_border_takes_few_steps(mode):
    assert len(check(Pad(((5000, 5000),), mode), np.arange(3.0))) < 30


def test_gather(rng):
    for _ in range(80):
        x, transpose = random_input(rng)
        axis = int(rng.integers(x.ndim))
        length = x.shape[transpose.axes[axis]]
        indices = rng.integers(-length, length, rng.integers(1, 6, rng.integers(3)))
        check(after(transpose, Gather(axis), indices), x, tolerance=1e-300)


def test_evenly_spaced_indices_make_a_view(rng):
    frames = np.arange(4)[:, None] * 3 + np.arange(5)[::-1]
    timings = check(lambda x: Gather(1)(x, constant(frames)), rng.random((2, 14)))
    assert [timing.algorithm for timing in timings] == ["copy"]


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_an_error(index):
    x, indices = np.zeros(3), np.array([0, index])
    with pytest.raises(IndexError):
        compiled(lambda x: Gather(0)(x, constant(indices)), x)
    with pytest.raises(IndexError):
        compiled(Gather(0), x, indices)


def embedding(classes, weight):
    def build(x):
        one_hot = Cast(weight.dtype)(apply("equal", x, constant(classes, x.dtype)))
        y = Matmul()(one_hot, constant(weight))
        return apply("tanh", apply("add", y, constant(weight[0])))

    return build


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_a_product_with_a_one_hot_is_a_lookup(kind, dtype, rng):
    x, weight = rng.integers(-3, 12, (2, 30, 1), kind), rng.normal(size=(9, 5)).astype(dtype)
    x[0, :2, 0], weight[4, 2] = (np.iinfo(kind).min, np.iinfo(kind).max), np.inf
    timings = check(embedding(np.arange(9), weight), x)
    assert [timing.operator for timing in timings] == ["Lookup"]


def test_other_comparisons_are_not_one_hots(rng):
    x, weight = rng.integers(4, size=(30, 4)), rng.normal(size=(4, 5))
    check(embedding([0, 1, 1, 3], weight), x[:, :1], native=False)
    check(embedding(np.arange(4), weight), x, native=False)
    check(embedding(np.arange(4), weight), x[:, :1] / 2, native=False)
