"""The native step of the matrix product."""

import numpy as np
import pytest
from support.checks import normal
from support.graphs import check, graph_of

from thnn_cy.graph.native import OPERATORS
from thnn_cy.graph.operators import matmul
from thnn_cy.graph.operators.elementwise import Elementwise
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.rearranging import Concatenate, Reshape, Transpose
from thnn_cy.graph.program import Program
from thnn_cy.graph.values import constant


def algorithms(timings):
    return [timing.algorithm for timing in timings]


@pytest.mark.parametrize("shape", [(1, 20), (30, 20), (2, 5, 7, 20)])
def test_a_linear_layer_and_what_follows_are_one_step(shape, dtype, rng):
    weight, bias = (constant(normal(rng, size, dtype)) for size in ((24, 20), 24))

    def build(x, skipped):
        y = Elementwise("add")(Matmul()(x, Transpose((1, 0))(weight)), bias)
        return Elementwise("add")(Elementwise("gelu")(y), skipped)

    arrays = normal(rng, shape, dtype), normal(rng, (*shape[:-1], 24), dtype)
    assert algorithms(check(build, *arrays)) == ["prepacked"]


def test_attention_reads_its_heads_where_they_lie(dtype, rng):
    def build(*tokens):
        q, k, v = (Transpose((0, 2, 1, 3))(Reshape((2, 19, 3, 8))(x)) for x in tokens)
        return Matmul()(Matmul()(q, Transpose((0, 1, 3, 2))(k)), v)

    assert algorithms(check(build, *normal(rng, (3, 2, 19, 24), dtype))) == ["gemm", "gemm"]


@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((4, 5), (3, 5, 6)), ((3, 4, 5), (1, 1, 5, 6)), ((4, 1), (1, 1))]
)
def test_either_operand_may_be_constant(a_shape, b_shape, dtype, rng):
    a, b = normal(rng, a_shape, dtype), normal(rng, b_shape, dtype)
    check(lambda x: Matmul()(x, constant(b)), a)
    check(lambda x: Matmul()(constant(a), x), b)


def test_matrices_with_no_contiguous_axis_are_copied(rng):
    def build(*arrays):
        a, b, added = map(Transpose((2, 0, 1)), arrays)
        return Elementwise("add")(Matmul()(a, b), added)

    timings = check(build, *normal(rng, (3, 4, 4, 2), np.float32))
    assert algorithms(timings).count("copy") == 3


@pytest.mark.parametrize(("shape", "axis"), [((5, 4), 1), ((2, 5, 4), 1), ((2, 5, 4), 2)])
def test_products_may_be_parts_of_a_concatenation(shape, axis, rng):
    weights = [constant(weight) for weight in normal(rng, (2, 4, 3), np.float32)]
    x = normal(rng, shape, np.float32)
    check(lambda x: Concatenate(axis)(*(Matmul()(x, weight) for weight in weights)), x)


def test_programs_share_a_packed_weight(rng):
    weight = constant(normal(rng, (4, 3), float))
    graphs = [graph_of(lambda x: Matmul()(x, weight), np.ones((n, 4))) for n in (1, 9)]
    programs = list(map(Program, graphs))
    assert sum(key == ("matmul", weight.token) for key, _ in OPERATORS) == 1
    del programs


@pytest.mark.parametrize(("depth", "dtype"), [(0, np.float32), (3, np.int64)])
def test_empty_sums_and_integers_follow_the_definition(depth, dtype):
    check(Matmul(), np.ones((2, depth), dtype), np.ones((depth, 4), dtype), native=False)


@pytest.mark.parametrize(("samples", "algorithm"), [(1, "dots"), (2, "prepacked")])
def test_one_sample_reads_a_large_weight_where_it_lies(samples, algorithm, rng, monkeypatch):
    monkeypatch.setattr(matmul, "LARGEST_CACHED", 1000)
    weight, x = constant(normal(rng, (30, 70), float).T), normal(rng, (samples, 70), float)
    assert algorithms(check(lambda x: Matmul()(x, weight), x)) == [algorithm]
