"""What `save` accepts comes back the same, and holds what Lua Torch7 needs to train it."""

import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.layer_cases import CASES, draw, name_of
from support.processes import SANITIZED

import thnn_cy
from thnn_cy import nn, t7


def resaved(net, path):
    thnn_cy.save(net, path)
    return thnn_cy.load(path)


def written(net, path):
    thnn_cy.save(net, path)
    return t7.load(path)


def having(layer, **attributes):
    vars(layer).update(attributes)
    return layer


def own(name, base=nn.Module):
    return type(name, (base,), {})


def nested(levels):
    net = nn.Tanh()
    for _ in range(levels - 1):
        net = nn.Sequential(net)
    return net


def flipped():
    first = nn.Linear(2, 2)
    return nn.Sequential(first, having(nn.Linear(2, 2), weight=first.weight[::-1]))


def own_parent():
    net = nn.Sequential(own("Child")())
    net[0].parent = net
    return net


REFUSED = {
    "constant_scalar holds int64": lambda: nn.AddConstant(np.array([1, 2])),
    "constant_scalar is a list": lambda: nn.AddConstant([1.0, 2.0]),
    "more than 100 deep": lambda: nested(101),
    "contains itself": own_parent,
    "'nn.Linear' stands for that class": lambda: own("Linear", nn.Linear)(2, 2),
    "'nn.LinearNoBias' stands for that class": lambda: own("LinearNoBias", nn.Linear)(2, 2),
    "'nn.Mine' stands for that class": lambda: nn.Sequential(own("Mine")(), own("Mine")()),
    "Mine._factor holds 3.*drop the underscore": lambda: having(own("Mine")(), _factor=3),
    "Tanh.inplace holds True": lambda: having(nn.Tanh(), inplace=True),
    "padW holds 0.5": lambda: nn.SpatialMaxPooling(2, 2, padW=0.5),
    "Tanh.mask holds an array of bool": lambda: having(nn.Tanh(), mask=np.ones(2, bool)),
    r"Tanh.pairs holds \(1, 2\)": lambda: having(nn.Tanh(), pairs=[(1, 2)]),
    "Tanh.gaps holds": lambda: having(nn.Tanh(), gaps=[1, None, 3]),
    "float16": lambda: having(nn.Mul(), weight=np.ones(1, np.float16)),
    "no longer share": flipped,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_network_that_would_not_come_back_leaves_the_file_alone(message, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=f"(?s)cannot save .*{message}"):
        thnn_cy.save(REFUSED[message](), path)
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


def test_the_deepest_network_that_loads_is_saved(path):
    assert len(resaved(nested(100), path).listModules()) == 100


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_every_layer_is_saved_in_the_middle_of_training(case, path, rng):
    net, x = case[0]().double(), draw(case[1], rng)
    net.backward(x, net.forward(x))
    assert_array_equal(resaved(net, path).getParameters(), net.getParameters())


@pytest.mark.parametrize("cls", [nn.Sequential, own("Net", nn.Sequential)])
def test_attributes_come_back(cls, path):
    plain = {"classes": ["cat", "dog"], "size": (3, 4), "note": None, "ids": {0: "a", "b": [1.5]}}
    net = having(cls(nn.Tanh(), nn.Abs()), mean=np.arange(3.0), limit=np.nan, **plain)
    net.first, net.heads, net.loss = net[0], [net[1], nn.Linear(1, 1)], nn.MSECriterion()
    thnn_cy.save(net, path)
    t7.register("nn.Net", cls)
    twin = thnn_cy.load(path)
    assert {name: getattr(twin, name) for name in plain} == plain
    assert_array_equal(twin.mean, net.mean, strict=True)
    assert (twin.first, twin.heads[0]) == (twin[0], twin[1])
    assert_array_equal(twin.heads[1].weight, net.heads[1].weight)
    assert isinstance(twin.loss, nn.MSECriterion)


def test_a_listed_attribute_cannot_hide_code(path):
    names = dict.fromkeys(["forward", "_run", "modules", "weight"], "plain")
    t7.save(t7.Record("nn.Abs", {"_attributes": names, **names}), path)
    assert thnn_cy.load(path).forward(np.array([-1.0])) == 1


def test_a_registered_name_frees_a_class_from_a_built_ins(path):
    cls = own("Linear", nn.Linear)
    t7.register("my.Linear", cls)
    net = resaved(nn.Sequential(cls(2, 2), nn.Linear(2, 2)), path)
    assert list(map(type, net)) == [cls, nn.Linear]


def test_a_subclass_of_a_graph_comes_back(path):
    t7.register("my.Graph", cls := own("Graph", nn.gModule))
    node = nn.Abs()()
    assert resaved(cls([node], [nn.CMulTable()(node, node)]), path).forward(np.array([-3.0])) == 9


def test_saving_copies_no_weights(path):
    net = nn.Linear(1000, 1000)
    net.zeroGradParameters()
    thnn_cy.save(nn.Tanh(), path)  # It imports what saving needs.
    tracemalloc.start()
    thnn_cy.save(net, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < net.weight.nbytes / 10


def test_missing_gradients_are_written_as_zeros_that_share_as_the_weights_do(path):
    net = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3, False))
    net[1].weight = net[0].weight.T
    first, second = written(net, path)["modules"]
    assert_array_equal(first["gradWeight"], np.zeros((2, 3), np.float32), strict=True)
    assert_array_equal(first["gradBias"], np.zeros(2, np.float32), strict=True)
    assert "gradBias" not in second
    first["gradWeight"][0, 1] = 7
    assert second["gradWeight"][1, 0] == 7
    assert "gradWeight" not in vars(net[0])


@pytest.mark.parametrize("is_flat", [False, True])
def test_zero_gradients_do_not_swell_a_loaded_network(is_flat, path):
    net = nn.Sequential(layer := nn.Linear(200, 200), nn.PReLU())
    if is_flat:
        net.getParameters()
    loaded = resaved(net, path)
    assert len(pickle.dumps(loaded)) < 1.1 * layer.weight.nbytes
    assert_array_equal(loaded[0].gradWeight, np.zeros_like(layer.weight), strict=True)


def test_zero_gradients_are_shared_as_they_were_saved(path):
    twin = (layer := nn.Linear(2, 2)).clone("weight", "gradWeight", "bias")
    loaded = resaved(nn.Sequential(layer, twin), path)
    loaded.zeroGradParameters()
    assert not np.shares_memory(loaded[0].gradBias, loaded[1].gradBias)
    first, second = thnn_cy.load(path)
    assert np.shares_memory(first.gradWeight, second.gradWeight)


@pytest.mark.parametrize("position", [0, 2**14 - 1, 2**14, -1])
def test_a_gradient_that_is_nearly_all_zeros_comes_back(position, path):
    net = nn.Linear(200, 200)
    net.gradWeight.flat[position] = 3
    assert_array_equal(resaved(net, path).gradWeight, net.gradWeight)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer fills fresh memory")
def test_loading_does_not_touch_the_memory_of_zeros(path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    t7.save(np.zeros(2**23), path)
    before = resident()
    zeros = t7.load(path)
    assert resident() - before < zeros.nbytes / 4
    assert_array_equal(zeros, np.zeros(2**23), strict=True)


@pytest.mark.parametrize(
    ("layer", "tensors"),
    [
        (nn.VolumetricFullConvolution(1, 1, 1, 1, 1), "finput fgradInput"),
        (nn.CMaxTable(), "maxIdx maxVals mask gradMaxVals"),
        (nn.CMinTable(), "minIdx minVals mask gradMaxVals"),
        (nn.IndexLinear(2, 2), "gradWeight gradWeightBuffer valuesBuffer normalizedValues"),
    ],
)
def test_torch7_finds_its_buffers(layer, tensors, path):
    record = written(layer, path)
    for name in tensors.split():
        assert_array_equal(record[name], np.empty(0, np.float32), strict=True)


def test_torch7_finds_its_tables_and_versions(path):
    record = written(nn.IndexLinear(2, 2), path)
    assert record["running"] == {"cumSumSizes": [], "keys": [], "gradWeight": [], "counter": 1}
    assert (record["sizesCache"], record["cumSumSizesCache"], record["weightDecay"]) == ([], [], 0)
    assert [item.size for item in written(nn.MV(), path)["gradInput"]] == [0, 0]
    assert written(nn.GradientReversal(3), path).version == 2


@pytest.mark.parametrize(
    ("plain", "settings"),
    [
        (nn.NarrowTable(0), {"length": -1}),
        (nn.VolumetricAveragePooling(2, 2, 2), {"padH": 1}),
        (nn.VolumetricAveragePooling(2, 2, 2), {"ceil_mode": True}),
        (nn.SpatialFullConvolution(2, 2, 2, 2), {"dilationW": 2}),
        (nn.VolumetricFullConvolution(2, 2, 2, 2, 2), {"groups": 2}),
        (nn.TemporalRowConvolution(2, 2), {"padW": 1}),
        (nn.VolumetricDropout(), {"stochastic_inference": True}),
    ],
)
def test_torch7_is_not_given_a_setting_that_it_would_ignore(plain, settings, path):
    assert written(plain, path).name == plain.torch_name
    assert written(having(plain.clone(), **settings), path).name.startswith("thnn_cy.")
    twin = thnn_cy.load(path)
    assert type(twin) is type(plain)
    assert {name: getattr(twin, name) for name in settings} == settings
