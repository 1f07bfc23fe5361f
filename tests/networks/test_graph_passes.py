"""Each pass alone: what it leaves of a graph, and that the definitions still agree."""

import math
import weakref

import numpy as np
import pytest
from support.graphs import assert_close, defined, graph_of

from thnn_cy.graph.operators.convolution import Convolution
from thnn_cy.graph.operators.elementwise import apply, clip
from thnn_cy.graph.operators.indexing import Pad
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.norms import Normalize
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from thnn_cy.graph.operators.reductions import Reduce
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes.activations import recognise_activations
from thnn_cy.graph.passes.epilogues import fuse_epilogues
from thnn_cy.graph.passes.normalisations import recognise_normalisations, reduce_squares
from thnn_cy.graph.passes.padding import fold_padding
from thnn_cy.graph.passes.simplifying import merge_duplicates, nest_concatenations, simplify
from thnn_cy.graph.values import constant, derived_constant

SHAPE = (2, 4, 5, 5)
X = 3 * np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
WEIGHT = constant(np.random.default_rng(1).standard_normal((4, 4, 3, 3)), np.float32)
CHANNELS = constant(np.reshape([0.5, -2, 3, 0], (4, 1, 1)), np.float32)


def after(apply_pass, build):
    """The names of the nodes that the pass leaves, which must compute the same."""
    graph = apply_pass(graph_of(build, X))
    values = {graph.inputs[0]: constant(X)}
    for node in graph.nodes():
        values[node] = node.operator(*[values.get(x, x) for x in node.inputs])
    for output, expected in zip(graph.outputs, defined(build, X), strict=True):
        assert_close(values[output].array, expected)
    return [node.operator.name for node in graph.nodes()]


def add(a, b):
    return apply("add", a, b)


def times(a, b):
    return apply("multiply", a, b)


def over(a, b):
    return apply("divide", a, b)


def relu(x):
    return apply("maximum", x, 0)


def convolve(x, pad=1):
    return Convolution((Window(3, 1, pad, pad),) * 2)(x, WEIGHT)


def mean(x, axes=(2, 3)):
    return Reduce("mean", axes)(x)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: Reshape(SHAPE)(Reshape((8, 25))(x)), []),
        (lambda x: Transpose((0, 3, 1, 2))(Transpose((0, 2, 3, 1))(x)), []),
        (lambda x: Transpose((0, 1, 3, 2))(x), ["Transpose"]),
        (lambda x: Slice(2, range(5))(Pad(((0, 0),) * 4)(Concatenate(1)(x))), []),
        (lambda x: Slice(2, range(4, -1, -1))(x), ["Slice"]),
        (lambda x: add(times(x, 1), 0), []),
        (lambda x: add(x, constant(np.zeros((3, *SHAPE), np.float32))), ["add"]),
        (lambda x: apply("power", x, 2), ["multiply"]),
        (lambda x: add(x, Broadcast(SHAPE)(mean(x))), ["Reduce mean", "add"]),
        (lambda x: add(x, times(x, mean(x))), ["Reduce mean", "add", "multiply"]),
        (lambda x: Reduce("sum", (0,))(x), ["Slice", "Slice", "add"]),
        (lambda x: Reduce("sum", (1,))(x), ["Reduce sum"]),
    ],
)
def test_simplify(build, left):
    assert after(simplify, build) == left


def test_only_true_duplicates_are_merged():
    def build(x):
        return [relu(convolve(x)), relu(convolve(x)), apply("maximum", convolve(x), 1)]

    assert after(merge_duplicates, build) == ["Convolution", "maximum", "maximum"]


def test_constants_of_the_same_bytes_in_another_order_are_not_duplicates():
    ones = np.ones(5, "<f4")
    assert constant(ones).token == constant(ones.copy()).token != constant(ones.view(">f4")).token


@pytest.mark.parametrize("derive", [lambda x: times(x, 2), lambda x: derived_constant(2 * x.array)])
def test_a_large_constant_that_is_computed_twice_is_held_once_and_then_freed(derive):
    weight, other = constant(np.ones(2000)), constant(np.zeros(2000))
    first, second = derive(weight), derive(weight)
    assert first.array is second.array is not derive(other).array
    assert first.token == second.token != derive(other).token
    array = weakref.ref(first.array)
    del first, second
    assert array() is None


def test_growing_concatenations_nest():
    def build(x):
        parts = [x, relu(x)]
        for _ in range(3):
            parts.append(mean(Concatenate(1)(*parts), (1,)))
        return parts[-1]

    after(nest_concatenations, build)
    nodes = nest_concatenations(graph_of(build, X)).nodes()
    assert [len(n.inputs) for n in nodes if isinstance(n.operator, Concatenate)] == [2, 2, 2]


def erf_gate(x, root=2**0.5):
    return add(apply("erf", over(x, root)), 1)


def tanh_gate(x, cube):
    return add(apply("tanh", times(add(x, cube), math.sqrt(2 / math.pi))), 1)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda x: times(apply("sigmoid", x), x), "silu"),
        (lambda x: times(x, apply("tanh", apply("softplus", x))), "mish"),
        (lambda x: times(times(x, erf_gate(x)), 0.5), "gelu"),
        (lambda x: times(times(x, 0.5), erf_gate(x)), "gelu"),
        (lambda x: times(x, times(erf_gate(x), 0.5)), "gelu"),
        (
            lambda x: times(over(x, 2), tanh_gate(x, times(apply("power", x, 3), 0.044715))),
            "gelu_tanh",
        ),
        (
            lambda x: times(x, over(tanh_gate(x, times(x, times(x, times(x, 0.044715)))), 2)),
            "gelu_tanh",
        ),
        (lambda x: over(times(x, clip(add(x, 3), 0, 6)), 6), "hard_swish"),
        (lambda x: times(x, over(clip(add(x, 3), 0, 6), 6)), "hard_swish"),
        (lambda x: times(x, clip(add(times(x, 1 / 6), 0.5), 0, 1)), "hard_swish"),
    ],
)
def test_activations_are_recognised(build, name):
    assert after(recognise_activations, build) == [name]
    assert after(recognise_activations, lambda x: build(times(x, 3))) == ["multiply", name]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: times(x, apply("sigmoid", times(x, 1.702))),
        lambda x: times(x, erf_gate(x, 1.414)),
        lambda x: times(x, clip(add(times(x, 0.2), 0.5), 0, 1)),
        lambda x: times(x, clip(add(x, 3), 1, 6)),
        lambda x: times(relu(x), apply("sigmoid", x)),
    ],
)
def test_look_alikes_of_activations_are_left(build):
    assert after(recognise_activations, build) == after(lambda graph: graph, build)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_an_activation_collects_no_factors_whose_product_is_out_of_range(factor):
    def build(x):
        x = apply("absolute", over(x, factor))
        return times(times(times(x, factor), factor), apply("sigmoid", x))

    assert "silu" not in after(recognise_activations, build)


@pytest.mark.parametrize(
    "scale",
    [
        lambda a, b: over(a, apply("sqrt", b)),
        lambda a, b: times(a, over(1, apply("sqrt", b))),
        lambda a, b: times(apply("power", b, -0.5), a),
    ],
)
@pytest.mark.parametrize(("second_axes", "count"), [((2, 3), 1), ((3,), 6)])
def test_a_norm_is_recognised_if_both_means_have_the_same_axes(scale, second_axes, count):
    def build(x):
        centred = apply("subtract", x, mean(x))
        return scale(centred, add(mean(times(centred, centred), second_axes), 1e-3))

    left = after(recognise_normalisations, build)
    assert left == ["Normalize"] if count == 1 else len(left) > count


@pytest.mark.parametrize(("rows", "count"), [((2, 2, 50), 1), ((2, 5, 20), 3), ((4, 2, 25), 3)])
def test_a_group_norm_is_recognised_if_its_rows_are_whole_channels(rows, count):
    def build(x):
        return Reshape(SHAPE)(Normalize((2,), 1e-5)(Reshape(rows)(x)))

    assert len(after(recognise_normalisations, build)) == count


@pytest.mark.parametrize("shape", [(4, 1), (25,)], ids=["instance norm", "layer norm"])
def test_the_norm_of_a_sequence_takes_its_weights_along_either_axis(shape):
    weights = constant(np.linspace(1, 2, math.prod(shape), dtype=np.float32).reshape(shape))

    def build(x):
        return add(times(Normalize((2,), 1e-5)(Reshape((2, 4, 25))(x)), weights), weights)

    left = after(lambda graph: fuse_epilogues(recognise_normalisations(graph)), build)
    assert left == ["Reshape", "Normalize + scale + bias"]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: mean(times(x, x)), ["Reduce mean of squares"]),
        (lambda x: Reduce("sum", (1,))(times(x, x)), ["Reduce sum of squares"]),
        (lambda x: Reduce("max", (1,))(times(x, x)), ["multiply", "Reduce max"]),
        (lambda x: mean(times(x, CHANNELS)), ["multiply", "Reduce mean"]),
        (lambda x: add(square := times(x, x), mean(square)), ["multiply", "Reduce mean", "add"]),
    ],
)
def test_a_sum_squares_its_own_terms(build, left):
    assert after(reduce_squares, build) == left


@pytest.mark.parametrize(
    ("options", "left"), [((), []), (("constant", 1), ["Pad"]), (("reflect",), ["Pad"])]
)
def test_zeros_fold_into_a_convolution(options, left):
    pad = Pad(((0, 0), (0, 0), (0, 2), (1, 0)), *options)
    assert after(fold_padding, lambda x: convolve(pad(x))) == [*left, "Convolution"]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x, y: relu(add(times(add(y, CHANNELS), CHANNELS), 2)), "scale + bias + clip"),
        (lambda x, y: relu(add(x, add(y, 1))), "bias + residual + clip"),
        (lambda x, y: add(apply("silu", y), x), "silu + late residual"),
        (lambda x, y: add(times(apply("hard_swish", y), 2), 1), "hard_swish + affine"),
        (lambda x, y: times(add(y, x), CHANNELS), "residual + affine"),
        (lambda x, y: clip(apply("leaky", y, CHANNELS), -1, 6), "leaky + clip"),
        (lambda x, y: apply("maximum", apply("minimum", y, 1), 2), "clip"),
        (lambda x, y: apply("subtract", over(y, 4), CHANNELS), "scale + bias"),
    ],
)
def test_an_epilogue_takes_over(build, left):
    assert after(fuse_epilogues, lambda x: build(x, convolve(x))) == [f"Convolution + {left}"]


@pytest.mark.parametrize(
    ("build", "last"),
    [
        (lambda x, y: [y, relu(y)], "maximum"),
        (lambda x, y: relu(apply("tanh", y)), "maximum"),
        (lambda x, y: relu(add(relu(y), x)), "maximum"),
        (lambda x, y: add(add(y, x), x), "add"),
        (lambda x, y: apply("subtract", 1, y), "subtract"),
        (lambda x, y: over(y, CHANNELS), "divide"),
        (lambda x, y: apply("maximum", y, math.nan), "maximum"),
        (lambda x, y: times(times(y, 1e-30), 1e-30), "multiply"),
        (lambda x, y: add(y, constant(np.arange(5), np.float32)), "add"),
        (lambda x, y: add(Reshape((2, 5, 4, 5))(y), constant(np.eye(5, 1)[..., None], "f")), "add"),
    ],
)
def test_an_epilogue_leaves_what_it_cannot_express(build, last):
    assert after(fuse_epilogues, lambda x: build(x, convolve(x)))[-1] == last


def test_an_epilogue_reaches_through_a_transpose():
    def build(x):
        y = Matmul()(Transpose((0, 2, 3, 1))(x), constant(np.eye(4)[::-1], np.float32))
        return add(x, times(Transpose((0, 3, 1, 2))(y), CHANNELS))

    left = [name for name in after(fuse_epilogues, build) if name != "Transpose"]
    assert left == ["Matmul + scale + residual"]
