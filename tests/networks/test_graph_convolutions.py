"""The native steps of convolutions, and the pass that joins them into chains."""

import numpy as np
import pytest
from support.banded_cases import convolution, draw_layer, draw_shape, image
from support.checks import on_any_threads
from support.graphs import assert_close, check, compiled, defined, graph_of

import thnn_cy
from thnn_cy.graph.operators.chain import Chain
from thnn_cy.graph.operators.convolution import Convolution, TransposedConvolution
from thnn_cy.graph.operators.elementwise import Elementwise
from thnn_cy.graph.operators.indexing import Pad
from thnn_cy.graph.operators.norms import Normalize
from thnn_cy.graph.operators.pooling import Pool
from thnn_cy.graph.operators.rearranging import Reshape, Transpose
from thnn_cy.graph.operators.sampling import Resample, Taps
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes.chaining import chain_layers
from thnn_cy.graph.passes.shuffles import shuffle_channels_last
from thnn_cy.graph.schedule import Scheduler
from thnn_cy.graph.values import constant, placeholder


def operator_of(layer):
    options = [("stride", 1), ("pad", 0), ("pad_end", 0), ("dilation", 1)]
    axes = zip(layer.weight.shape[2:], *(layer.per_axis(*o).tolist() for o in options), strict=True)
    shared = {"groups": layer.options["groups"], "epilogue": layer.epilogue}
    windows = tuple(Window(*axis) for axis in axes)
    if layer.options.get("transposed"):
        extra = tuple(layer.per_axis("adjustment", 0).tolist())
        return TransposedConvolution(windows, extra, **shared)
    return Convolution(windows, **shared)


def chains_in(build, *arrays):
    """Checks the results of the pass, both compiled and by the definitions."""
    check(build, *arrays, passes=[chain_layers], native=False)
    graph = chain_layers(graph_of(build, *arrays))
    values = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes():
        inputs = [value.array if value.is_constant else values[value] for value in node.inputs]
        assert node.operator.infer(*node.inputs) == (node.shape, node.dtype)
        values[node] = node.operator.evaluate(*inputs)
    for output, expected in zip(graph.outputs, defined(build, *arrays), strict=True):
        assert_close(values[output], expected)
    return [node.operator for node in graph.nodes() if isinstance(node.operator, Chain)]


@pytest.mark.parametrize("is_constant", [True, False], ids=["constant weight", "computed weight"])
@pytest.mark.parametrize("kind", ["pointwise", "dense", "depthwise", "transposed"])
def test_a_layer_gives_its_definition(kind, is_constant, dtype, rng):
    for _ in range(12):
        x = rng.standard_normal(draw_shape(rng)).astype(dtype)
        layer = draw_layer(rng, dtype, kind, x.shape)
        shape = operator_of(layer)(placeholder(x.shape, dtype), constant(layer.weight)).shape
        layer = layer.with_residual([None, "before", "after"][rng.integers(3)])

        def build(x, weight, residual, layer=layer):
            weight = constant(layer.weight) if is_constant else weight
            return operator_of(layer)(x, weight, *[residual] * bool(layer.epilogue.residual))

        residual = rng.standard_normal(shape).astype(dtype)
        timings = check(build, x, layer.weight, residual, native=False)
        assert "NumPy" not in [timing.algorithm for timing in timings]


def test_an_inverted_bottleneck_is_one_chain_with_the_same_bits_on_any_threads(rng):
    expand, project = convolution(rng, 16, 96), convolution(rng, 96, 16, residual="before")
    depthwise, x = convolution(rng, 96, 96, 3, groups=96), image(rng, 1, 16, 96, 96)

    def build(x):
        return project(depthwise(expand(x)), x)

    assert [len(chain.links) for chain in chains_in(build, x)] == [3]
    on_any_threads(lambda: compiled(build, x)[0][0])


@pytest.mark.usefixtures("_openmp")
def test_layers_keep_their_engine_where_halos_cut_their_chain(rng):
    first, second = convolution(rng, 256, 16), convolution(rng, 16, 16, 7, groups=16)
    thnn_cy.set_num_threads(7)
    chains = chains_in(lambda x: second(first(x)), image(rng, 1, 256, 28, 28))
    assert [len(chain.links) for chain in chains] == [1, 1]


def test_a_value_with_another_reader_or_a_residual_ends_a_chain(rng):
    first, second = convolution(rng, 32, 32), convolution(rng, 32, 32)
    adding, x = convolution(rng, 32, 32, residual="after"), image(rng, 1, 32, 64, 64)
    assert chains_in(lambda x: second(first(x)), x)
    assert not chains_in(lambda x: [y := first(x), second(y)], x)
    assert not chains_in(lambda x: adding(y := first(x), y), x)
    assert not chains_in(lambda x: second(adding(x, x)), x)


def test_a_long_run_is_cut_into_chains(rng):
    layers = [convolution(rng, 16, 16, *options) for options in [(1,), (3, 1, 16)] * 10]

    def build(x):
        for layer in layers:
            x = layer(x)
        return x

    assert len(chains_in(build, image(rng, 1, 16, 40, 40))) > 1


@pytest.mark.parametrize(("window", "length"), [(Window(2, 2), 31), (Window(3, 2, 1, 1), 31)])
def test_a_max_pooling_joins_a_chain(window, length, rng):
    layer, pool = convolution(rng, 16, 20), Pool("max", (window,) * 2, (length,) * 2)
    (chain,) = chains_in(lambda x: pool(layer(x)), image(rng, 2, 16, 61, 61))
    assert chain.links[-1] == pool


@pytest.mark.parametrize("mode", ["reflect", "edge"])
def test_a_gate_an_upsampling_and_a_padding_are_absorbed(mode, rng):
    layer = convolution(rng, 16, 16, 3, groups=16, pad=0)
    upsample = Resample(tuple(Taps(i, np.arange(9).repeat(i)[:, None]) for i in (2, 3)))
    pad = Pad(((0, 0), (0, 0), (1, 2), (3, 0)), mode)

    def build(x, gate):
        return layer(pad(upsample(Elementwise("multiply")(gate, x))))

    (chain,) = chains_in(build, image(rng, 2, 16, 9, 9), image(rng, 2, 16, 1, 1))
    assert chain.entry.describe() == ["gate", "upsampling", mode]


@pytest.mark.parametrize("mode", ["reflect", "edge", "constant"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_winograd_absorbs_an_upsampling_and_a_padding(mode, repeats, rng):
    layer = convolution(rng, 64, 64, 3, pad=int(mode == "constant"), residual="after")
    upsample = Resample(tuple(Taps(i, np.arange(24).repeat(repeats)[:, None]) for i in (2, 3)))
    pad = Pad(((0, 0), (0, 0), (2, 0), (1, 1)), mode)
    arrays = image(rng, 2, 64, 24, 24), image(rng, 2, 64, 24 * repeats, 24 * repeats)

    def build(x, residual):
        return layer(upsample(x) if mode == "constant" else pad(upsample(x)), residual)

    (chain,) = chains_in(build, *arrays)
    assert chain.entry.describe() == ["upsampling", mode][: 1 + (mode != "constant")]
    assert "winograd" in [timing.algorithm for timing in check(build, *arrays, native=False)]
    on_any_threads(lambda: compiled(build, *arrays)[0][0])


def test_other_products_resamplings_and_paddings_stay(rng):
    layer, x = convolution(rng, 16, 16), image(rng, 2, 16, 6, 6)
    for before in (
        Resample((Taps(2, np.arange(9)[:, None] * 2 // 3),)),
        Pad(((0, 0), (0, 0), (1, 1), (1, 1)), "wrap"),
        lambda x: Elementwise("multiply")(x, constant(np.ones((2, 1, 6, 6), np.float32))),
    ):
        assert not chains_in(lambda x, before=before: layer(before(x)), x)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("split", "axes", "size"),
    [((4, 8), (0, 2, 1, 3, 4), (32, 5, 6)), ((8, 2, 2), (0, 1, 4, 2, 5, 3), (8, 10, 12))],
    ids=["channels", "pixels"],
)
@pytest.mark.parametrize("between", [lambda x: x, Normalize((1,), 1e-5)], ids=["next", "later"])
def test_a_shuffle_leaves_the_channels_last_for_a_layer(between, split, axes, size, batch, rng):
    first, second = convolution(rng, 8, 32), convolution(rng, size[0], 16)

    def build(x):
        shuffled = Transpose(axes)(Reshape((batch, *split, 5, 6))(first(x)))
        return second(between(Reshape((batch, *size))(shuffled)))

    x = image(rng, batch, 8, 5, 6)
    check(build, x)
    steps = Scheduler(shuffle_channels_last(graph_of(build, x)), {}).steps
    assert next(step for step in steps if step.node.shape[1] == 16).views[0].strides[1] == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinite_weight_of_a_transposed_layer_reaches_only_its_own_outputs(stride, rng):
    weight, x = rng.random((8, 16, 3, 3), np.float32), 1 + rng.random((1, 8, 5, 6), np.float32)
    weight[1, 2, 0, 0] = np.inf
    layer = TransposedConvolution((Window(3, stride),) * 2, (0, 0))
    (y,), _ = compiled(lambda x: layer(x, constant(weight)), x)
    assert np.isinf(y).sum() == 5 * 6
    assert not np.isnan(y).any()
