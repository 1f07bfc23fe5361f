"""freeze(): the same answers as the network, from a copy that is safe to share."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import assert_close

from thnn_cy import nn


def conv(inputs=4, outputs=4):
    return nn.SpatialConvolution(inputs, outputs, 3, 3, 1, 1, 1, 1)


def norm(planes=4):
    return nn.SpatialBatchNormalization(planes)


def block(first, second, inplace=False):
    return nn.Sequential(nn.ConcatTable(first, second), nn.CAddTable(inplace), nn.ReLU(True))


def used_twice():
    shared = conv()
    return nn.Sequential(shared, norm(), nn.ReLU(), shared, nn.Tanh())


def unpooled():
    pool = nn.SpatialMaxPooling(2, 2)
    return nn.Sequential(
        conv(), nn.Sequential(pool), conv(), nn.ReLU(), nn.SpatialMaxUnpooling(pool)
    )


def graph():
    first = conv()()
    skipped = nn.ReLU(True)(norm()(first))
    deeper = conv()(nn.LeakyReLU(0.2, True)(norm()(conv()(skipped))))
    return nn.gModule([first], [nn.JoinTable(1)(nn.ReLU(True)(deeper), deeper, skipped)])


def volumes():
    return nn.Sequential(
        nn.Reshape(2, 2, 9, 10, True),
        nn.VolumetricConvolution(2, 3, 2, 3, 1, 1, 2, 1, 1, 0, 1),
        nn.VolumetricBatchNormalization(3),
        nn.PReLU(3),
        nn.VolumetricFullConvolution(3, 2, 2, 1, 3, 2, 1, 2, 0, 0, 1, 1, 0, 0),
        nn.ReLU6(),
    )


# Each network, and how many layers other than containers its frozen copy has.
NETWORKS = {
    "one layer": (conv, 1),
    "folded": (lambda: nn.Sequential(conv().noBias(), norm(), nn.SpatialDropout(), nn.ReLU()), 1),
    "flat weight": (lambda: nn.Sequential(nn.SpatialConvolutionMM(4, 5, 3, 2, 2), nn.PReLU(5)), 1),
    "two activations": (lambda: nn.Sequential(conv(), nn.HardTanh(), nn.PReLU(), norm()), 3),
    "step": (lambda: nn.Sequential(conv(), nn.Threshold(0.1, -3)), 2),
    "dilated": (
        lambda: nn.Sequential(nn.SpatialDilatedConvolution(4, 4, 3, 2, 1, 1, 2, 0, 2, 3), norm()),
        1,
    ),
    "transposed groups": (
        lambda: nn.Sequential(
            nn.SpatialFullConvolution(4, 6, 3, 4, 2, 2, 1, 0, 1, groups=2), norm(6)
        ),
        1,
    ),
    "volumes": (volumes, 4),
    "dense": (
        lambda: nn.Sequential(
            nn.Reshape(360), nn.Linear(360, 5), nn.BatchNormalization(5), nn.Dropout(0.3, True)
        ),
        2,
    ),
    "residual": (lambda: block(nn.Sequential(conv(), norm()), nn.Identity(), inplace=True), 1),
    "shortcut first": (lambda: block(nn.Identity(), nn.Sequential(conv(), norm())), 1),
    "sum into the input": (
        lambda: nn.ConcatTable(block(nn.Identity(), conv(), inplace=True), nn.Identity()),
        3,
    ),
    "shortcut alters the input": (lambda: block(conv(), nn.ReLU(True)), 4),
    "used twice": (used_twice, 3),
    "unpooled": (unpooled, 4),
    "graph": (graph, 5),
    "inception": (
        lambda: nn.Inception(inputSize=4, outputSize=[3, 2], reduceSize=[2] * 4, batchNorm=True),
        7,
    ),
    "bottle": (lambda: nn.Bottle(nn.Sequential(conv(), norm(), nn.ReLU()), 4), 1),
}


def network(name, rng, dtype=np.float32):
    nn.manualSeed(1)
    net = NETWORKS[name][0]()
    for layer in net.listModules():
        if isinstance(layer, nn.BatchNormalization):
            for array in (layer.running_mean, layer.running_var, layer.bias):
                array[...] = rng.uniform(0.5, 2, array.shape)
    return net.double() if dtype == np.float64 else net


def assert_same_outputs(got, want):
    for a, b in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
        assert a.dtype == b.dtype
        assert_close(a, b)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_frozen_network_gives_the_same_outputs(name, dtype, rng):
    net = network(name, rng, dtype)
    frozen = net.freeze()
    assert net.train
    leaves = [
        layer for layer in frozen.network.listModules() if not isinstance(layer, nn.Container)
    ]
    assert len(leaves) == NETWORKS[name][1]
    net.evaluate()
    for batch in (2, 3, 3):
        x = rng.standard_normal((batch, 4, 9, 10)).astype(dtype)
        before = x.copy()
        assert_same_outputs(frozen.forward(x), net.forward(x))
        np.testing.assert_array_equal(x, before)
    assert_same_outputs(pickle.loads(pickle.dumps(frozen)).forward(x), net.forward(x))


def test_one_image_and_an_empty_batch(rng):
    net = network("residual", rng).evaluate()
    for shape in (4, 9, 10), (0, 4, 9, 10):
        x = rng.standard_normal(shape).astype(np.float32)
        assert_close(net.freeze().forward(x), net.forward(x))


def test_it_owns_its_weights(rng):
    net, x = network("used twice", rng), np.ones((1, 4, 5, 5), np.float32)
    frozen = net.freeze()
    before = frozen.forward(x)
    net.getParameters()[0][...] = 0
    net.get(0).weight[...] = 0
    np.testing.assert_array_equal(frozen.forward(x), before)


def test_a_buffer_is_reused_only_once_nothing_views_it(rng):
    frozen, x = network("folded", rng).freeze(), rng.standard_normal((3, 4, 9, 10), np.float32)
    view = frozen.forward(x)[1].T
    kept = view.copy()
    addresses = {frozen.forward(-x).ctypes.data for _ in range(5)}
    np.testing.assert_array_equal(view, kept)
    assert len(addresses) == 1


@pytest.mark.parametrize("name", ["residual", "unpooled", "graph"])
def test_threads_share_it(name, rng):
    frozen = network(name, rng).freeze()
    inputs = [rng.standard_normal((1 + i % 3, 4, 30, 32), np.float32) for i in range(48)]
    alone = [frozen.forward(x) for x in inputs]
    with ThreadPoolExecutor(6) as pool:
        for got, want in zip(pool.map(frozen.forward, inputs), alone, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_lookup_leaves_the_table_that_threads_share_alone():
    net, words = nn.LookupTable(5, 8, maxNorm=0.5, normType=1), np.array([3, 0, 3])
    frozen = net.freeze()
    frozen.network.weight.flags.writeable = False
    assert_close(frozen.forward(words), net.forward(words))


def test_nan_stays_nan(rng):
    x = np.full((1, 4, 3, 3), np.nan, np.float32)
    assert np.isnan(network("folded", rng).freeze().forward(x)).all()


def test_misuse_is_named(rng):
    frozen, x = network("folded", rng).freeze(), np.ones((1, 4, 5, 5), np.float32)
    for call in frozen.training, frozen.double, frozen.getParameters, lambda: frozen.backward(x, x):
        with pytest.raises(TypeError, match="only runs forward"):
            call()
    with pytest.raises(TypeError, match="input is float64 but the layer is float32"):
        frozen.forward(x.astype(np.float64))
    with pytest.raises(ValueError, match=r"layer 0, SpatialConvolution.*3 planes"):
        frozen.forward(x[:, :3])
    assert frozen.forward(x).shape == x.shape


class Scaling(nn.Sequential):
    def forward(self, input, scale=255):
        return super().forward(input / scale)


class Widening(nn.SpatialConvolution):
    def _scalars(self):
        return super()._scalars() | {"padW": 3}


class Unscaled(nn.SpatialBatchNormalization):
    eps = property(lambda self: 1 + len(self.running_var), lambda self, value: None)


class Private(nn.Module):
    def __init__(self):
        self._gain = 3

    def updateOutput(self, input):
        return input * getattr(self, "_gain", 1)


def patched():
    layer = nn.ReLU()
    layer.updateOutput = np.abs
    return nn.Sequential(conv(), layer)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Scaling(conv(), nn.ReLU()),
        lambda: nn.Sequential(Widening(4, 4, 3, 3), Unscaled(4)),
        Private,
        patched,
    ],
)
def test_what_a_subclass_redefines_is_kept(make, rng):
    net, x = make().evaluate(), rng.standard_normal((2, 4, 5, 6), np.float32)
    assert_close(net.freeze().forward(x), net.forward(x))


def test_a_subclass_s_forward_keeps_its_arguments():
    assert Scaling().freeze().forward(np.ones(1), scale=4) == 0.25


def test_a_subclass_that_only_builds_layers_is_fused():
    class Block(nn.Sequential):
        def __init__(self):
            super().__init__(conv(), norm(), nn.ReLU())

    assert len(Block().freeze().network.modules) == 1
