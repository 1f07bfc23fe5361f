"""The rewrites that rest on a convolution's being linear."""

import numpy as np
import pytest
from support.banded_cases import convolution, draw_epilogue, image
from support.graphs import check, graph_of

from thnn_cy.graph.epilogue import Epilogue
from thnn_cy.graph.operators.convolution import Convolution, TransposedConvolution
from thnn_cy.graph.operators.pooling import Pool
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate
from thnn_cy.graph.operators.sampling import Resample, Taps
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes.linearity import use_linearity
from thnn_cy.graph.passes.siblings import merge_siblings
from thnn_cy.graph.values import constant

LINEAR = {name: value for name, value in vars(Epilogue()).items() if name not in ("scale", "bias")}


def convolutions_in(build, *arrays):
    """Checks the results of the pass, and returns the plain convolutions that it leaves."""
    check(build, *arrays, passes=[merge_siblings, use_linearity], native=False)
    nodes = use_linearity(merge_siblings(graph_of(build, *arrays))).nodes()
    return [node for node in nodes if isinstance(node.operator, Convolution)]


def test_a_scale_moves_into_a_short_filter_that_programs_share(rng):
    layer = convolution(rng, 6, 6, 3, groups=2, scale=image(rng, 6))
    (small,), (large,) = (convolutions_in(layer, image(rng, 1, 6, n, n)) for n in (4, 5))
    assert small.operator.epilogue.scale is None
    assert small.inputs[1].token == large.inputs[1].token


def test_a_scale_stays_if_the_weight_would_overflow():
    huge = np.full((1, 1, 1), 1e30, np.float32)
    layer = Convolution((Window(1),), epilogue=Epilogue(scale=huge.ravel()))
    (node,) = convolutions_in(lambda x: layer(x, constant(huge)), 1 / huge)
    assert node.operator is layer


@pytest.mark.parametrize(("kernel", "moves"), [(1, True), (3, False)])
@pytest.mark.parametrize("name", ["output_scale", "output_bias"])
def test_what_follows_an_activation_moves_into_a_layer_without_padding(name, kernel, moves, rng):
    first = convolution(rng, 6, 6, 3, groups=6, low=0, **{name: image(rng, 6)})
    second = convolution(rng, 6, 7, kernel, scale=image(rng, 7))
    node, _ = convolutions_in(lambda x: second(first(x)), image(rng, 2, 6, 4, 5))
    assert (getattr(node.operator.epilogue, name) is None) == moves


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_pointwise_layer_merges_into_a_linear_one(kernel, rng):
    for _ in range(8):
        first, second = convolution(rng, 8, 20, kernel, **LINEAR), convolution(rng, 20, 5)
        x = image(rng, 2, 8, 5, 6)
        assert len(convolutions_in(lambda x, f=first, g=second: g(f(x)), x)) == 1


@pytest.mark.parametrize(
    ("between", "steps", "kernel"),
    [(2, {}, 1), (20, {"low": 0}, 1), (20, {}, 3)],
    ids=["a bottleneck", "an activation", "a window"],
)
def test_other_pairs_stay_apart(between, steps, kernel, rng):
    first = convolution(rng, 8, between, **LINEAR | steps)
    second = convolution(rng, between, 5, kernel)
    assert len(convolutions_in(lambda x: second(first(x)), image(rng, 2, 8, 5, 6))) == 2


@pytest.mark.parametrize("step", [1, -1], ids=["first", "last"])
@pytest.mark.parametrize("size", [1, 3], ids=["broadcast", "resampled"])
def test_channels_are_mixed_before_they_are_enlarged(size, step, rng):
    taps = (Taps(axis, rng.integers(0, 3, (6, 2)), image(rng, 6, 2)) for axis in (2, 3))
    enlarge = Broadcast((2, 32, 6, 6)) if size == 1 else Resample(tuple(taps))
    layer = convolution(rng, 46, 9, scale=image(rng, 9), bias=image(rng, 9))

    def build(small, x):
        return layer(Concatenate(1)(*[enlarge(small), x, x][::step]))

    nodes = convolutions_in(build, image(rng, 2, 32, size, size), image(rng, 2, 7, 6, 6))
    assert [node.inputs[0].shape[1:3] for node in nodes] == [(32, size), (14, 6)]


@pytest.mark.parametrize("places", ["ses", "eses", "eee"], ids=["middle", "two", "all"])
def test_every_enlarged_part_but_one_is_mixed_first(places, rng):
    enlarge = Resample(tuple(Taps(axis, np.arange(6)[:, None] // 2) for axis in (2, 3)))
    layer = convolution(rng, 32 * len(places), 9)
    arrays = [image(rng, 2, 32, *[3 if place == "e" else 6] * 2) for place in places]

    def build(*parts):
        return layer(Concatenate(1)(*(enlarge(x) if x.shape[2] == 3 else x for x in parts)))

    sides = [node.inputs[0].shape[2] for node in convolutions_in(build, *arrays)]
    assert sides == [3] * min(places.count("e"), len(places) - 1) + [6]


@pytest.mark.parametrize(
    ("kind", "window", "steps", "moves"),
    [
        ("padded mean", Window(2, 2), {}, True),
        ("mean", Window(3, 2, 1, 1), {}, True),
        ("padded mean", Window(3, 2, 1, 1), {}, False),
        ("mean", Window(2, 2), {"low": 0}, False),
        ("sum", Window(2, 2), {}, False),
        ("max", Window(2, 2), {}, False),
    ],
)
def test_positions_are_averaged_before_their_channels_are_mixed(kind, window, steps, moves, rng):
    layer = convolution(rng, 5, 32, bias=image(rng, 32), **LINEAR | steps)
    pool = Pool(kind, (window, window), (3, 4))  # The last windows reach past the image.
    (node,) = convolutions_in(lambda x: pool(layer(x)), image(rng, 2, 5, 5, 7))
    assert node.shape[2:] == ((3, 4) if moves else (5, 7))


@pytest.mark.parametrize("kernel", [(4,), (2, 2), (2, 1, 3)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_narrow_transposed_layer_becomes_pointwise(kernel, outputs, rng):
    windows, epilogue = tuple(Window(k, k) for k in kernel), draw_epilogue(rng, outputs, np.float32)
    layer = TransposedConvolution(windows, (0,) * len(kernel), epilogue=epilogue)
    weight, x = (
        constant(image(rng, 5, outputs, *kernel)),
        image(rng, 2, 5, *(3, 4, 5)[: len(kernel)]),
    )
    assert len(convolutions_in(lambda x: layer(x, weight), x)) == 1


@pytest.mark.parametrize(("pad", "count"), [(0, 1), (1, 0)])
def test_a_transposed_layer_on_one_pixel_becomes_pointwise(pad, count, rng):
    windows, epilogue = (Window(4, 1, pad), Window(3, 5)), draw_epilogue(rng, 9, np.float32)
    layer = TransposedConvolution(windows, (0, 0), epilogue=epilogue)
    weight, x = constant(image(rng, 5, 9, 4, 3)), image(rng, 2, 5, 1, 1)
    assert len(convolutions_in(lambda x: layer(x, weight), x)) == count


def test_narrow_layers_of_one_input_merge(rng):
    heads = [convolution(rng, 6, outputs, 3, **LINEAR) for outputs in (1, 4, 1)]
    others = [convolution(rng, 6, 2, **LINEAR), convolution(rng, 6, 3, 3, low=0)]

    def build(x):
        """The second level reads the results of the first."""
        first = [layer(x) for layer in heads + others]
        joined = Concatenate(1)(*first[:3])
        return first + [layer(joined) for layer in heads[:2]]

    nodes = convolutions_in(build, image(rng, 2, 6, 5, 4))
    assert [node.shape[1] for node in nodes] == [6, 2, 3, 5]
