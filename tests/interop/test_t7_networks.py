"""Saved networks give the answers that Lua Torch7 recorded, before and after saving them again."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import DATA
from support.layer_cases import CASES, draw, leaves, name_of

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.building import build
from thnn_cy.t7.graphs import numbered
from thnn_cy.t7.recording import record
from thnn_cy.t7.values import walk

FILES = DATA / "t7"
NAMES = sorted(path.stem for path in FILES.glob("*.npz") if not path.stem.startswith("tensors"))
TRAINED = [
    "lenet",
    "resnet",
    "inception",
    "deepface",
    "segnet",
    "temporal",
    "volumetric",
    "shared_siamese",
]


def recorded(name, key):
    with np.load(FILES / f"{name}.npz") as file:
        if key in file:
            return file[key]
        return [file[f"{key}_{i}"] for i in range(1, 10) if f"{key}_{i}" in file]


def input_of(name):
    if name == "thnets_model":
        return recorded(name, "image")
    return recorded(name, "input") - 1 if name.startswith("temporal") else recorded(name, "input")


def assert_matches(actual, expected, share=None):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, share)
    else:
        limit = (share or (1e-5 if expected.dtype == np.float32 else 1e-12)) * abs(expected).max()
        assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)


@pytest.fixture
def resaved(tmp_path):
    def resave(net):
        thnn_cy.save(net, tmp_path / "net.t7")
        return thnn_cy.load(tmp_path / "net.t7")

    return resave


def load(name):
    return thnn_cy.load(FILES / (name if name == "thnets_model" else f"{name}.t7"))


@pytest.mark.parametrize("name", NAMES)
def test_the_output_is_torch7s(name, resaved):
    net = load(name)
    assert not any(layer.train for layer in net.listModules())
    assert_matches(net.forward(input_of(name)), recorded(name, "output"))
    assert_matches(net.freeze().forward(input_of(name)), recorded(name, "output"))
    again = resaved(net)
    assert_matches(again.forward(input_of(name)), recorded(name, "output"))
    assert repr(again) == repr(net)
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


@pytest.fixture
def loaded(tmp_path):
    def load_contents(contents, key=None):
        t7.save(contents, tmp_path / "file.t7")
        return thnn_cy.load(tmp_path / "file.t7", key=key)

    return load_contents


def layer(name, /, **fields):
    return t7.Record(name if "." in name else f"nn.{name}", {"output": np.empty(0), **fields})


def chain(*layers):
    return layer("Sequential", modules=list(layers))


def test_a_key_picks_one_of_several_networks(loaded):
    tanh = layer("Tanh")
    checkpoint = {"G": tanh, "best": tanh, "rest": [layer("Abs"), {"D": layer("Sigmoid")}]}
    with pytest.raises(t7.FormatError, match=r"3 networks; .* 'G', 'rest\.0', 'rest\.1\.D'"):
        loaded(checkpoint)
    for key, name in {"best": "Tanh", "rest.0": "Abs", "rest.1": "Sigmoid"}.items():
        assert type(loaded(checkpoint, key)).__name__ == name
    assert isinstance(loaded([tanh, layer("Abs")], 1), nn.Abs)
    with pytest.raises(t7.FormatError, match="no network under the key 'g', only under 'G'"):
        loaded(checkpoint, "g")
    with pytest.raises(t7.FormatError, match="not a checkpoint"):
        loaded(tanh, "G")
    with pytest.raises(t7.FormatError, match="holds no network"):
        loaded({"weights": np.ones(3)})
    with pytest.raises(t7.FormatError, match="holds no network"):
        loaded(t7.Record("tds.Hash", {"weights": np.ones(3)}))


def test_a_checkpoints_references_to_its_own_layers_are_not_further_networks(loaded):
    table, squash = layer("LookupTable", weight=np.eye(3)), layer("Tanh")
    model = t7.Record("my.Model", {"words": table, "net": chain(table, chain(squash))})
    checkpoint = {"last": [squash], "model": model}
    assert len(loaded(checkpoint).modules) == 2
    assert isinstance(loaded(checkpoint, "model.words"), nn.LookupTable)
    with pytest.raises(t7.FormatError, match=r"2 networks; .*: 'model\.net', 'other'"):
        loaded(checkpoint | {"other": layer("Abs")})


def test_an_old_graph_has_its_layers_only_in_its_nodes(loaded):
    node = nn.Tanh()()
    graph = record(nn.gModule([node], [node]))
    assert isinstance(loaded([graph.fields.pop("modules"), graph]), nn.gModule)


def test_one_error_names_the_classes_at_any_depth(loaded):
    cell = layer("my.Cell", gates={"input": [chain(layer("my.Gate"), layer("cudnn.ReLU"))]})
    outer = layer("my.Recurrent", module=cell, options=t7.Record("my.Options"))
    with pytest.raises(t7.FormatError, match=r"classes: my\.Cell, my\.Gate, my\.Recurrent\n"):
        loaded(chain(outer))


def test_an_old_lp_pooling_runs_and_learns_nothing(loaded):
    window = {"nInputPlane": 2, "kW": 2, "kH": 2, "dW": 2, "dH": 2}
    sums = layer("SpatialSubSampling", weight=np.full((2, 2, 2), 0.25), bias=np.zeros(2), **window)
    net = loaded(layer("SpatialLPPooling", modules=[layer("Square"), sums, layer("Sqrt")]))
    assert_allclose(net.forward(np.full((2, 2, 2), 3.0)).ravel(), [3, 3])
    assert net.getParameters()[0].size == 0
    sums.fields["weight"] = np.arange(1.0, 9).reshape(2, 2, 2)
    assert loaded(sums).forward(np.ones((2, 2, 2))).ravel().tolist() == [4, 8]


@pytest.fixture
def _registry():
    yield
    t7.registry.REGISTERED.clear()


@pytest.mark.usefixtures("_registry")
def test_unknown_classes_are_listed_and_can_be_registered(loaded, resaved):
    scale = layer("my.Scale", factor=3, inner=layer("Abs"), forward=1, updateOutput=2)
    contents = chain(layer("my.Group", modules=[scale, layer("my.Add", _n=1)]))
    with pytest.raises(t7.FormatError, match=r"classes: my\.Add, my\.Group, my\.Scale\n") as caught:
        loaded(contents)
    assert "thnn_cy.t7.register('my.Scale', MyLayer)" in str(caught.value)

    class Scale(nn.Module):
        factor = 1

        def updateOutput(self, input):
            return self.inner.forward(input) * self.factor

    t7.register("my.Scale", Scale)
    t7.register("my.Group", nn.Sequential)
    t7.register("my.Add", lambda fields: nn.AddConstant(fields["_n"]))
    assert resaved(loaded(contents)).forward(np.array([-2.0])) == 7


def test_weight_norm_is_folded_into_its_layer(loaded, rng):
    v, g = rng.random((3, 8)), rng.random(3)
    sizes = {"nInputPlane": 2, "nOutputPlane": 3, "kW": 2, "kH": 2}
    inner = layer("SpatialFullConvolution", **sizes)
    shape = np.array([3, 2, 2, 2]).view(t7.Storage)
    net = loaded(layer("WeightNorm", modules=[inner], v=v, g=g, viewOut=shape, outputDim=2))
    for plane in range(3):
        expected = g[plane] * v[plane] / np.sqrt(v[plane] @ v[plane] + 1e-4)
        assert_allclose(net.weight[:, plane].ravel(), expected)


def test_a_number_as_a_flag_keeps_its_meaning(loaded, resaved):
    assert loaded(layer("SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2, ceil_mode=2**50)).ceil_mode
    assert loaded(layer("ReLU", inplace=0)).inplace is True
    assert resaved(nn.ReLU(0)).inplace is False


def test_a_connection_table_may_hold_bytes(loaded):
    contents = record(nn.SpatialConvolutionMap([[0, 1]], 1, 1))
    contents.fields["connTable"] = np.uint8([[1, 2]])
    assert loaded(contents).connTable.tolist() == [[0, 1]]


def test_half_precision_becomes_float(loaded):
    net = loaded(layer("Linear", weight=np.float16([[0.5, 2]]), bias=np.float16([1])))
    assert net.forward(np.float32([2, 3])) == 8


def test_the_oldest_average_pooling_sums_and_a_fractional_padding_is_cut(loaded):
    net = loaded(layer("SpatialAveragePooling", kW=2, kH=2, dW=2, dH=2, padW=0.5, padH=0.5))
    assert net.forward(np.ones((1, 2, 2))).tolist() == [[[4]]]


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("w2nn.LeakyReLU", {"negative_scale": 0.5}, [-2, 8]),
        ("nn.LeakyReLU", {"negative_scale": 0.5}, [-2, 8]),
        ("nn.TVLoss", {"strength": 1}, [-4, 8]),
        ("nn.LinearNoBias", {"weight": np.ones((1, 2))}, [4]),
        ("cudnn.ClippedReLU", {"ceiling": 3, "inplace": True}, [0, 3]),
        ("nn.View", {"size": np.array([2]).view(t7.Storage)}, [-4, 8]),
    ],
)
def test_other_packages_and_older_fields(name, fields, expected, loaded):
    assert loaded(layer(name, **fields)).forward(np.array([-4.0, 8])).tolist() == expected


def test_a_map_whose_clones_share_nothing_keeps_each_ones_weights(loaded):
    clones = [layer("Linear", weight=np.full((1, 1), weight)) for weight in (2.0, 3.0)]
    net = loaded(layer("MapTable", modules=clones, shared=False))
    assert_array_equal(net.forward([np.ones(1), np.ones(1)]), [[2], [3]])


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_cudnns_temporal_convolution(pad, batch, loaded, rng):
    weight, bias, x = rng.random((5, 3 * 4)), rng.random(5), rng.random((*batch, 9, 4))
    sizes = {"nInputPlane": 1, "nOutputPlane": 5, "kW": 4, "kH": 3, "dW": 1, "dH": 2, "padH": pad}
    net = loaded(layer("cudnn.TemporalConvolution", weight=weight, bias=bias, **sizes))
    padded = np.pad(x, [(0, 0)] * len(batch) + [(pad, pad), (0, 0)])
    windows = [padded[..., t : t + 3, :].reshape(*batch, 12) for t in range(0, 7 + 2 * pad, 2)]
    assert_allclose(net.forward(x), np.stack(windows, -2) @ weight.T + bias)


@pytest.mark.parametrize(("mode", "expected"), [("INCLUDE", 1), ("EXCLUDE", 9)])
def test_cudnns_average_counts_the_padding_as_its_mode_says(mode, expected, loaded):
    window = {"kW": 3, "kH": 3, "dW": 1, "dH": 1, "padW": 1, "padH": 1, "count_include_pad": False}
    mode = f"CUDNN_POOLING_AVERAGE_COUNT_{mode}_PADDING"
    net = loaded(layer("cudnn.SpatialAveragePooling", mode=mode, **window))
    assert_allclose(net.forward(np.full((1, 1, 1), 9.0)), expected)


@pytest.mark.parametrize("mode", ["CUDNN_SOFTMAX_MODE_INSTANCE", None])
@pytest.mark.parametrize("name", ["SoftMax", "LogSoftMax"])
def test_cudnns_softmax_spans_a_sample(name, mode, loaded, resaved, rng):
    net = resaved(loaded(layer(f"cudnn.{name}", mode=mode)))
    output = net.forward(rng.random((2, 3, 4, 5)))
    assert_allclose((output if name == "SoftMax" else np.exp(output)).sum((1, 2, 3)), 1)
    assert net.forward(output[:0]).shape == (0, 3, 4, 5)


def test_cudnns_extra_window_is_not_silently_dropped(loaded):
    window = {"kW": 2, "kH": 2, "dW": 2, "dH": 2, "padW": 1, "padH": 1, "ceil_mode": True}
    net = loaded(layer("cudnn.SpatialMaxPooling", **window))
    assert net.forward(np.ones((1, 4, 4))).shape == (1, 3, 3)
    with pytest.raises(ValueError, match="cudnn adds a last window"):
        net.forward(np.ones((1, 5, 5)))


def test_a_thnets_folder_needs_its_statistics(tmp_path):
    shutil.copy(FILES / "thnets_model/model.net", tmp_path)
    with pytest.raises(FileNotFoundError, match=r"stat\.t7"):
        thnn_cy.load(tmp_path)
    t7.save({"mean": [1, 2, 3]}, tmp_path / "stat.t7")
    with pytest.raises(t7.FormatError, match=r"stat\.t7: std is missing"):
        thnn_cy.load(tmp_path)


def nested(depth, width):
    net = layer("Tanh")
    for _ in range(depth):
        net = chain(*[net] * width)
    return net


def looped():
    net = chain()
    net["modules"].append(chain(net))
    return net


def wide():
    modules = [layer("Tanh")] * 2000
    return chain(*(layer("Sequential", modules=modules) for _ in range(2000)))


def doubling():
    nodes = [t7.Record("nngraph.Node", {"data": {"id": 0}})]
    for _ in range(60):
        nodes.append(t7.Record("nngraph.Node", {"data": {"mapindex": [nodes[-1]["data"]] * 2}}))
    return layer("gModule", forwardnodes=nodes, outnode=nodes[-1])


HOSTILE = {
    "gModule.*far more data": doubling,
    "contains itself": looped,
    "more than 100 deep": lambda: nested(3000, 1),
    "more than 1,000,000 layers": lambda: nested(60, 2),
    "far more data": wide,
    "far more data than": lambda: layer("Linear", weight=np.broadcast_to(1.0, (10**6, 10**6))),
    "weight is a str": lambda: layer("Linear", weight="heavy"),
    "weight is missing": lambda: layer("Linear"),
    "weight holds int64": lambda: layer("Linear", weight=np.ones((2, 2), np.int64)),
    "do not fit": lambda: layer("Linear", weight=np.ones(2)),
    "kW is a list": lambda: layer("TemporalMaxPooling", kW=[1], dW=1),
    "kW is nan": lambda: layer("TemporalMaxPooling", kW=np.nan, dW=1),
    "dW is missing": lambda: layer("TemporalMaxPooling", kW=1),
    "counts from 1": lambda: layer("JoinTable", dimension=0),
    "modules holds 3": lambda: chain(3),
    "modules is missing": lambda: layer("Sequential"),
    "expected a max pooling": lambda: layer("SpatialMaxUnpooling", pooling=layer("Tanh")),
    "node 0 has no data": lambda: layer("gModule", forwardnodes=[1]),
}


@pytest.mark.parametrize("message", HOSTILE)
def test_a_hostile_network_is_refused(message, loaded):
    with pytest.raises(t7.FormatError, match=rf"file\.t7: .*{message}"):
        loaded(HOSTILE[message]())


def test_fields_cannot_hide_methods(loaded):
    names = [
        "forward",
        "updateOutput",
        "describe",
        "modules",
        "weight",
        "_run",
        "__class__",
        "__dict__",
        "fields",
    ]
    net = loaded(layer("Abs", **dict.fromkeys(names, "x")))
    assert net.forward(np.array([-1.0])) == 1


@pytest.mark.parametrize("name", ["legacy_fields", "graph_lstm", "gpu_groups", "table_ops"])
def test_a_network_with_a_mutated_field_is_built_or_refused(name, rng):
    contents = t7.load(FILES / f"{name}.t7")
    tables = [table for table in walk(contents) if isinstance(table, dict) and table]
    values = [None, 0, -1, 2**40, 0.5, np.inf, "x", True, [], [[]], {}, np.ones(3), np.empty(0)]
    values += [contents, tables[0]]
    for _ in range(300):
        table = tables[rng.integers(len(tables))]
        key = list(table)[rng.integers(len(table))]
        before, table[key] = table[key], values[rng.integers(len(values))]
        with suppress(t7.FormatError):
            repr(build(contents, 0))
        table[key] = before


def test_a_frozen_network_is_not_saved(resaved):
    with pytest.raises(TypeError, match="frozen"):
        resaved(load("lenet").freeze())
