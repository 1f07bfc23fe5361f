"""Checkpoints, older fields and other packages' layers load with the meaning that they had."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.t7_records import FILES, chain, layer

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.recording import record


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
