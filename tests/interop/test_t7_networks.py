"""Saved networks give the answers that Lua Torch7 recorded, before and after saving them again."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.layer_cases import CASES, draw, leaves, name_of
from support.t7_answers import NAMES, TRAINED, assert_matches, input_of, load, recorded
from support.t7_records import FILES

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.graphs import numbered
from thnn_cy.t7.recording import record


@pytest.mark.parametrize("name", NAMES)
def test_the_output_is_torch7s(name, resaved):
    net = load(name)
    assert not any(layer.train for layer in net.listModules())
    assert_matches(net.forward(input_of(name)), recorded(name, "output"))
    assert_matches(net.freeze().forward(input_of(name)), recorded(name, "output"))
    again = resaved(net)
    assert_matches(again.forward(input_of(name)), recorded(name, "output"))
    assert repr(again) == repr(net)
    assert "Size=(" not in repr(net)  # The sizes of Torch7's last pass are no settings.
    assert_array_equal(again.getParameters()[0], net.getParameters()[0])


@pytest.mark.parametrize("name", TRAINED)
def test_the_gradients_are_torch7s(name):
    net = load(name).training()
    net.zeroGradParameters()
    assert_matches(net.forward(input_of(name)), recorded(name, "trainOutput"))
    gradInput = net.backward(input_of(name), recorded(name, "gradOutput"))
    # Torch7's PairwiseDistance adds 1e-6 to the distance in its gradient, and ours is the true one.
    share = 1e-5 if name == "shared_siamese" else None
    if name != "temporal":
        assert_matches(gradInput, recorded(name, "gradInput"), share)
    assert_matches(net.getParameters()[1], recorded(name, "gradParameters"), share)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_every_layer_round_trips(case, resaved, rng):
    net, x = case[0]().double().evaluate(), draw(case[1], rng)
    results = []
    for twin in (resaved(net), net):
        nn.manualSeed(1)
        results.append([*leaves(twin.forward(x)), twin.getParameters()[0]])
    for actual, expected in zip(*results, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_sharing_survives(resaved):
    first, second = (m for m in resaved(load("shared_transposed")) if isinstance(m, nn.Linear))
    first.weight[0, 1] = 7
    assert second.weight[1, 0] == 7
    net = resaved(load("shared_module"))
    assert len(net.listModules()) < len(list(net.walk()))


# Torch7 makes these on first use, or reads them only in a constructor.
OPTIONAL = {"finput", "fgradInput", "ones", "save_mean", "save_std", "addBuffer", "scale", "diff"}
OPTIONAL |= {"_output", "_indices", "_count", "_input", "_expand", "_repeat", "_weight", "temp"}
OPTIONAL |= {"mininput", "norm", "normp"}


@pytest.mark.parametrize(
    "name", ["lenet", "resnet", "enet", "table_ops", "temporal", "volumetric", "activations"]
)
def test_the_written_fields_have_torch7s_values(name):
    def layers(layer):
        return [layer, *(x for child in layer.fields.get("modules", []) for x in layers(child))]

    theirs, ours = layers(t7.load(FILES / f"{name}.t7")), layers(record(load(name)))
    for their, our in zip(theirs, ours, strict=True):
        assert our.name == their.name
        for field, value in their.fields.items():
            if isinstance(value, int | float):
                assert field in ("train", "paddingValue") or our[field] == value, (our.name, field)
            # A Sequential takes its output and gradInput from its children.
            elif field not in OPTIONAL and our.name != "nn.Sequential":
                assert isinstance(our.fields.get(field), type(value)), (our.name, field)


def test_a_written_graph_keeps_nngraphs_rules(resaved):
    source = nn.Identity()()
    pair = nn.SplitTable(0)(source)
    first, second = pair.split(2)
    square = nn.CMulTable()(first, first)
    net = nn.gModule([source], [square, square, second, nn.CAddTable()(pair)])
    for node in record(net)["forwardnodes"]:
        readers = [child["data"] for child in numbered(node["children"])]
        assert len(set(map(id, readers))) == len(readers)
        assert len({reader["selectindex"] is None for reader in readers}) <= 1
    again = resaved(net)
    assert_array_equal(again.forward(np.array([[2.0], [3.0]])), [[4], [4], [3], [5]])
    assert resaved(again).steps == again.steps


def test_a_long_graph_round_trips(resaved):
    node = source = nn.Identity()()
    for _ in range(1200):
        node = nn.AddConstant(1)(node)
    assert resaved(nn.gModule([source], [node])).forward(np.zeros(1)) == 1200


def test_labels_are_kept(resaved):
    net = nn.Sequential(nn.ReLU())
    net[0].name, net.scale_factor = "relu1_1", 2
    net = resaved(net)
    assert (net[0].name, net.scale_factor) == ("relu1_1", 2)


def test_a_file_of_format_version_1_still_opens():
    """No later release may change these two files."""
    folder = FILES / "version1"
    with np.load(folder / "net.npz") as file:
        assert_matches(thnn_cy.load(folder / "net.t7").forward(file["input"]), file["output"])


def test_a_frozen_network_is_not_saved(resaved):
    with pytest.raises(TypeError, match="frozen"):
        resaved(load("lenet").freeze())
