"""freeze(): the same answers as the network, from a copy that is safe to share."""

import copy
import pickle
import pickletools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DATA
from support.checks import Foreign, assert_close
from support.freezing import Swish, conv, norm, opaque_paths
from support.layer_cases import CASES, draw, each, leaves, name_of

import thnn_cy
from thnn_cy import nn

FILES = sorted(path for path in (DATA / "t7").glob("*.t7") if "tensors" not in path.name)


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


class Wrapped(nn.Sequential):
    def updateOutput(self, input):
        return super().updateOutput(input) + 1


def pooled_inside_a_users_class():
    pool = nn.SpatialMaxPooling(2, 2)
    return nn.Sequential(pool, conv(), Wrapped(pool), conv(), nn.SpatialMaxUnpooling(pool))


def unpooled_inside_a_users_class():
    pool = nn.SpatialMaxPooling(2, 2)
    return nn.Sequential(pool, conv(), Wrapped(nn.SpatialMaxUnpooling(pool)))


def overwritten_view():
    view = nn.Sequential(nn.View(-1, 4, 9, 10), nn.ReLU(True))
    return nn.Sequential(conv(), nn.ConcatTable(nn.Identity(), view), nn.CMulTable(), conv())


def sparsely_connected():
    layer = nn.SpatialConvolutionMap([[0, 0], [1, 0], [3, 2], [1, 2], [2, 2]], 3, 2)
    return nn.Sequential(layer, nn.SpatialAdaptiveAveragePooling(3, 4))


NETWORKS = {
    "one layer": conv,
    "folded": lambda: nn.Sequential(conv().noBias(), norm(), nn.SpatialDropout(), nn.ReLU()),
    "flat weight": lambda: nn.Sequential(nn.SpatialConvolutionMM(4, 5, 3, 2, 2), nn.PReLU(5)),
    "two activations": lambda: nn.Sequential(conv(), nn.HardTanh(), nn.PReLU(), norm()),
    "step": lambda: nn.Sequential(conv(), nn.Threshold(0.1, -3)),
    "dilated": lambda: nn.Sequential(
        nn.SpatialDilatedConvolution(4, 4, 3, 2, 1, 1, 2, 0, 2, 3), norm()
    ),
    "transposed groups": lambda: nn.Sequential(
        nn.SpatialFullConvolution(4, 6, 3, 4, 2, 2, 1, 0, 1, groups=2), norm(6)
    ),
    "volumes": volumes,
    "dense": lambda: nn.Sequential(
        nn.Reshape(360), nn.Linear(360, 5), nn.BatchNormalization(5), nn.Dropout(0.3, True)
    ),
    "residual": lambda: block(nn.Sequential(conv(), norm()), nn.Identity(), inplace=True),
    "shortcut first": lambda: block(nn.Identity(), nn.Sequential(conv(), norm())),
    "sum into the input": lambda: nn.ConcatTable(
        block(nn.Identity(), conv(), inplace=True), nn.Identity()
    ),
    "shortcut alters the input": lambda: block(conv(), nn.ReLU(True)),
    "used twice": used_twice,
    "unpooled": unpooled,
    "graph": graph,
    "inception": lambda: nn.Inception(
        inputSize=4, outputSize=[3, 2], reduceSize=[2] * 4, batchNorm=True
    ),
    "bottle": lambda: nn.Bottle(nn.Sequential(conv(), norm(), nn.ReLU()), 4),
    "mapped": lambda: nn.Sequential(
        nn.SplitTable(0), nn.MapTable(nn.Sequential(conv(), nn.ReLU(True)))
    ),
    "sparse": sparsely_connected,
    "local": lambda: nn.Sequential(conv(), nn.SpatialConvolutionLocal(4, 3, 10, 9, 3, 3), norm(3)),
    "user's layer": lambda: nn.Sequential(conv(), Swish(), nn.ReLU(True), conv()),
    "user's branch": lambda: nn.Sequential(
        conv(), block(Wrapped(nn.ELU(1, True), conv()), nn.Identity(), inplace=True), conv()
    ),
    "user's pooling": pooled_inside_a_users_class,
    "user's unpooling": unpooled_inside_a_users_class,
    "overwritten view": overwritten_view,
    "forced": lambda: nn.Sequential(conv().useSpatialConvolutionMM(1), nn.ReLU(), conv()),
}
# The layers that run as they are. In the other networks, none does.
OPAQUE = {
    "user's layer": ["1", "2"],
    "user's branch": ["1.0", "1.1", "1.2"],
    "user's pooling": ["0", "2", "4"],
    "user's unpooling": ["0", "2"],
    "overwritten view": ["1"],
    "forced": ["0"],
}


def network(name, rng, dtype=np.float32):
    nn.manualSeed(1)
    net = NETWORKS[name]()
    for layer in net.listModules():
        if isinstance(layer, nn.BatchNormalization):
            for array in (layer.running_mean, layer.running_var, layer.bias):
                array[...] = rng.uniform(0.5, 2, array.shape)
    return net.double() if dtype == np.float64 else net


def assert_same_outputs(got, want):
    assert each(np.shape, got) == each(np.shape, want)
    for a, b in zip(leaves(got), leaves(want), strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_frozen_network_gives_the_same_outputs(name, dtype, rng):
    net = network(name, rng, dtype)
    frozen = net.freeze()
    assert net.train
    assert type(frozen) is nn.Frozen
    assert opaque_paths(frozen) == OPAQUE.get(name, [])
    net.evaluate()
    for batch in (2, 3, 3):
        x = rng.standard_normal((batch, 4, 9, 10)).astype(dtype)
        before = x.copy()
        assert_same_outputs(frozen.forward(x), net.forward(x))
        np.testing.assert_array_equal(x, before)
    twins = [pickle.loads(pickle.dumps(frozen)), copy.copy(frozen), copy.deepcopy(frozen)]
    for twin in [*twins, nn.Sequential(frozen).freeze()]:
        assert_same_outputs(twin.forward(Foreign(x)), net.forward(x))


def prepared(case, dtype, rng):
    x = each(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, draw(case[1], rng))
    return case[0]()._convert(dtype).evaluate(), x


def outcome(net, x):
    nn.manualSeed(0)
    try:
        with np.errstate(all="ignore"):
            return net.forward(x)
    except Exception as error:
        return error


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_every_layer_gives_the_same_outputs(case, dtype, rng):
    layer, x = prepared(case, dtype, rng)
    assert_same_outputs(outcome(layer.freeze(), x), outcome(layer, x))


CHANGES = {
    "an axis fewer": lambda a: a[0] if a.ndim > 1 else a,
    "an axis more": lambda a: a[None],
    "an empty batch": lambda a: a[:0],
    "narrower": lambda a: a[..., 1:],
    "one column": lambda a: a[..., :1],
    "fewer planes": lambda a: a[:, :1] if a.ndim > 1 else a,
    "another dtype": lambda a: a.astype(np.float32) if a.dtype.kind == "f" else a,
    "nested": lambda a: [a, a],
    "a NaN": lambda a: np.where(np.arange(a.size).reshape(a.shape) == 1, np.nan, a),
}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_every_layer_takes_and_refuses_the_same_inputs(case, rng):
    layer, x = prepared(case, np.float64, rng)
    frozen = layer.freeze()
    for name, change in CHANGES.items():
        got, want = (outcome(net, each(change, x)) for net in (frozen, layer))
        assert isinstance(got, Exception) == isinstance(want, Exception), (name, got, want)
        if not isinstance(want, Exception):
            assert_same_outputs(got, want)
        elif name != "nested" and not layer.modules:
            assert isinstance(want, type(got)), (name, got, want)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_networks_in_files_are_compiled_whole(path):
    assert opaque_paths(thnn_cy.load(path).freeze()) == []


def test_a_graph_is_fused_as_a_sequence_is(rng):
    layers = [conv(), norm(), nn.ReLU(True), conv(), norm()]
    start = node = nn.Identity()()
    for layer in layers:
        node = layer(node)
    graph = nn.gModule([start], [nn.ReLU(True)(nn.CAddTable(True)(node, start))])
    names = []
    for net in graph, block(nn.Sequential(*layers), nn.Identity()):
        net.freeze()._compute(rng.standard_normal((1, 4, 9, 10), np.float32), timings := [])
        names.append([step.operator for step in timings])
    assert names[0] == names[1]
    assert all("Convolution" in name or name in ("Chain", "Output") for name in names[0])


def test_shared_weights_are_one_constant():
    encoder, decoder = nn.Linear(40, 30, False), nn.Linear(30, 40, False)
    decoder.weight = encoder.weight.T
    frozen = nn.Sequential(encoder, decoder, encoder.clone("weight")).freeze()
    assert len(frozen._runner.source.constants) == 1


@pytest.mark.parametrize("name", ["graph", "mapped", "overwritten view", "unpooled", "forced"])
def test_a_pickle_names_nothing_private(name, rng):
    frozen = network(name, rng).freeze()
    frozen.classes = ["cat", "dog"]
    data = pickle.dumps(frozen, 2)  # This protocol spells out each global's module and name.
    names = [name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"]
    ours = [name.split() for name in names if name.startswith("thnn_cy")]
    assert ["thnn_cy.nn", "Frozen"] in ours
    assert all(module == "thnn_cy.nn" and name in nn.__all__ for module, name in ours)
    assert pickle.loads(data).classes == ["cat", "dog"]


def test_it_prints_its_layers():
    assert repr(nn.Sequential(nn.Tanh(), nn.Sequential(Swish())).freeze()).splitlines() == [
        "Frozen",
        "  layer 0, Tanh()",
        "  layer 1.0, Swish() (not compiled)",
    ]


@pytest.mark.parametrize("shape", ["sequence", "graph", "wide", "opaque"])
def test_the_work_of_freezing_grows_as_the_network_does(shape):
    def work(count):
        layers = [m for _ in range(count) for m in (nn.Linear(2, 2), nn.View(2), nn.ReLU(True))]
        start = node = nn.Identity()()
        for layer in layers:
            node = layer(node)
        net = {
            "sequence": nn.Sequential(*layers),
            "graph": nn.gModule([start], [node]),
            "wide": nn.ConcatTable(*(nn.Sequential(layer, nn.ReLU(True)) for layer in layers[::3])),
            "opaque": nn.Sequential(*map(Wrapped, layers)),
        }[shape]
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            net.freeze()
        finally:
            sys.setprofile(None)
        return len(events)

    assert work(200) < 11 * work(20)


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


@pytest.mark.parametrize("name", ["residual", "unpooled", "graph", "user's unpooling"])
def test_threads_share_it(name, rng):
    frozen = network(name, rng).freeze()
    inputs = [rng.standard_normal((1 + i % 3, 4, 30, 32), np.float32) for i in range(48)]
    alone = [frozen.forward(x) for x in inputs]
    with ThreadPoolExecutor(6) as pool:
        for got, want in zip(pool.map(frozen.forward, inputs), alone, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_lookup_is_scaled_once_and_checks_its_indices():
    net, words = nn.LookupTable(5, 8, maxNorm=0.5, normType=1), np.array([3, 0, 3])
    frozen = net.freeze()
    assert_close(frozen.forward(words), net.forward(words))
    with pytest.raises(IndexError, match="input holds -1, expected indices from 0 to 4"):
        frozen.forward(words - 1)
    with pytest.raises(ValueError, match="not whole numbers"):
        frozen.forward(words / 2)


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
    with pytest.raises(TypeError, match="give several arrays as a list"):
        frozen.forward(x, x)
    assert frozen.forward(x).shape == x.shape
    net = nn.Sequential(frozen, nn.Sequential(Wrapped(nn.View(-1, 5), nn.Linear(4, 1))))
    with pytest.raises(ValueError, match=r"^layer 1\.0\.1, Linear.*5 features"):
        net.freeze().forward(x)


@pytest.mark.parametrize(("index", "error"), [(4, IndexError), (0.5, ValueError)])
def test_an_error_about_the_elements_starts_with_the_layers_path(index, error):
    frozen = nn.Sequential(nn.Identity(), nn.LookupTable(4, 2)).freeze()
    with pytest.raises(error, match=r"^layer 1, LookupTable\(4 x 2\): input holds"):
        frozen.forward(np.array([index]))
