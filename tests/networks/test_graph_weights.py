"""A compiled network holds a packed weight once, and can still restore it bit for bit."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.graphs import assert_close, check, compiled, defined

import thnn_cy
from thnn_cy import nn
from thnn_cy.graph.operators.convolution import Convolution, TransposedConvolution
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.rearranging import Reshape, Transpose
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.packable import Storage, packable
from thnn_cy.graph.values import constant


def convolution(stride=1, groups=1):
    """Its input is channels-last, as it would be inside a network."""

    def layer(x, weight):
        windows = tuple(Window(k, stride, k // 2, k // 2) for k in weight.shape[2:])
        return Convolution(windows, groups)(
            Transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))(x), weight
        )

    return layer


def planar_stem(x, weight):
    return Convolution((Window(7, 2, 3, 3),) * 2)(x, weight)


def transposed(x, weight):
    return TransposedConvolution((Window(2, 2),) * 2, (0, 0))(x, weight)


def linear(x, weight):
    return Matmul()(x, Transpose((1, 0))(weight))


def temporal(x, weight):
    return convolution()(x, Transpose((0, 2, 1))(Reshape((96, 3, 40))(weight)))


# The layer, the shapes of its input and its weight, and whether every packing is a rearrangement.
LAYERS = {
    "pointwise": (convolution(), (1, 5, 6, 100), (112, 100, 1, 1), True),
    "grouped": (convolution(groups=3), (1, 5, 6, 210), (144, 70, 1, 1), True),
    "few outputs": (convolution(), (1, 3, 4, 700), (3, 700, 1, 5), False),
    "odd outputs": (convolution(), (1, 5, 6, 100), (101, 100, 1, 1), True),
    "odd outputs, grouped": (convolution(groups=3), (1, 5, 6, 210), (129, 70, 1, 1), True),
    "3x3": (convolution(), (1, 24, 26, 80), (96, 80, 3, 3), True),
    "3x3, odd": (convolution(), (1, 24, 26, 67), (83, 67, 3, 3), True),
    "3x3, grouped": (convolution(groups=2), (1, 24, 26, 128), (128, 64, 3, 3), True),
    "strided": (convolution(2), (1, 30, 30, 48), (48, 48, 3, 3), True),
    "strided 5x5": (convolution(2), (1, 60, 60, 48), (48, 48, 5, 5), True),
    "strided 7x7, planar": (planar_stem, (1, 4, 96, 96), (64, 4, 7, 7), True),
    "long": (convolution(), (1, 600, 96), (96, 96, 11), True),
    "3x3x3": (convolution(), (1, 6, 12, 12, 32), (48, 32, 3, 3, 3), True),
    "5x5x5": (convolution(), (1, 3, 12, 12, 24), (32, 24, 5, 5, 5), True),
    "depthwise": (convolution(groups=200), (1, 8, 8, 200), (200, 1, 7, 7), False),
    "transposed": (transposed, (1, 64, 5, 5), (64, 48, 2, 2), False),
    "temporal": (temporal, (1, 600, 40), (96, 120), True),
    "matrix": (Matmul(), (9, 100), (100, 101), True),
    "linear": (linear, (9, 100), (101, 100), True),
}


@pytest.fixture
def unpackings(monkeypatch):
    """Grows by an item each time that a weight is restored."""
    shapes, read = [], Storage.read

    def counted(storage):
        if storage.in_use() is None:
            shapes.append(storage.shape)
        return read(storage)

    monkeypatch.setattr(Storage, "read", counted)
    return shapes


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", LAYERS)
def test_a_packed_weight_is_freed_and_can_be_restored(name, dtype, rng, unpackings):
    layer, input_shape, weight_shape, is_freed = LAYERS[name]
    x, array = (rng.standard_normal(shape, dtype) for shape in (input_shape, weight_shape))
    given = array.copy()
    weight, alive = constant(packable(given)), weakref.ref(given)
    del given
    (output,), _ = compiled(lambda x: layer(x, weight), x)
    assert not unpackings
    assert alive() is None or not is_freed
    np.testing.assert_array_equal(weight.array, array)
    assert_close(output, *defined(lambda x: layer(x, constant(array)), x))


@pytest.mark.parametrize("kernel", [(3, 3), (3, 3, 3), (5, 5, 5)])
def test_winograds_guards_need_only_the_packed_weight(kernel, rng):
    array = rng.standard_normal((64, 64, *kernel), np.float32)
    array -= array.mean(tuple(range(2, array.ndim)), keepdims=True)
    x = 1000 + rng.standard_normal((1, *(3, 12, 24)[-len(kernel) :], 64), np.float32)
    x[..., 3, 3, 0], x[..., 9, 20, 5] = np.nan, 1e6
    weight = constant(packable(array))
    (output,), timings = compiled(lambda x: convolution()(x, weight), x)
    assert "winograd" in [timing.algorithm for timing in timings]
    assert weight.elements.storage.in_use() is None
    (expected,) = defined(convolution(), x.astype(float), array.astype(float))
    assert_close(output.astype(float), expected, 1e-5)


def test_a_weight_may_be_both_packed_and_read_where_it_lies(rng):
    weight = constant(packable(rng.standard_normal((100, 100))))

    def build(x):
        y = linear(Matmul()(x, weight), weight)
        return Matmul()(weight, Transpose((1, 0))(y))

    for rows in (9, 20):
        check(build, rng.standard_normal((rows, 100)))


def network():
    return nn.Sequential(
        nn.SpatialConvolution(64, 192, 1, 1),
        nn.ReLU(),
        nn.SpatialConvolutionMM(192, 64, 3, 3, 1, 1, 1, 1),
        nn.SpatialAdaptiveAveragePooling(2, 2),
        nn.Reshape(256),
        nn.Linear(256, 40),
    ).evaluate()


def picture(rng, side):
    return rng.standard_normal((2, 64, side, side), np.float32)


def test_other_sizes_find_the_packed_weights(rng, unpackings):
    frozen = network().freeze()
    for side in (24, 28, 32):
        frozen.forward(picture(rng, side))
    weights = [held for held in frozen._runner.source.constants.values() if held.ndim > 1]
    assert [weight.storage.in_use() for weight in weights] == [None] * 3
    assert not unpackings


def test_the_heap_is_trimmed_only_when_weights_are_let_go(rng, monkeypatch):
    trims = []
    monkeypatch.setattr("thnn_cy.graph.packable.trim_heap", lambda: trims.append(None))
    frozen = network().freeze()
    for side in (24, 28):
        frozen.forward(picture(rng, side))
        assert len(trims) == 1


def test_a_network_that_has_run_pickles_as_a_fresh_one_does(rng):
    frozen, x = network().freeze(), picture(rng, 24)
    fresh, output = pickle.dumps(frozen), frozen.forward(x)
    assert pickle.dumps(frozen) == fresh
    np.testing.assert_array_equal(frozen.clearState().forward(x), output)


def test_threads_may_compile_for_other_algorithms_at_once(rng):
    net = network()
    frozen, inputs = net.freeze(), [picture(rng, side) for side in (2, 24, 3, 9, 17, 4)]
    thnn_cy.set_num_threads(1)
    with ThreadPoolExecutor(3) as pool:
        for x, output in zip(inputs, pool.map(frozen.forward, inputs), strict=True):
            assert_close(output, net.forward(x))


def test_counting_references_frees_the_packed_weights(rng):
    frozen = network().freeze()
    frozen.forward(picture(rng, 24))
    weights = [held for held in frozen._runner.source.constants.values() if held.ndim > 1]
    owners = [weakref.ref(weight.storage.packed[1].base) for weight in weights]
    gc.disable()
    try:
        del frozen, weights
        assert [owner() for owner in owners] == [None] * 3
    finally:
        gc.enable()
