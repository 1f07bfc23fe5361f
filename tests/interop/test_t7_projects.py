"""The files of torch-rnn, texture_nets and waifu2x, and other classes that have their names."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.t7_records import chain, layer
from support.torch_rnn import hidden_states

import thnn_cy
from thnn_cy import cli, nn, t7

TEXT = np.array([[0, 2, 1, 1], [2, 2, 0, 1]])


def loaded(contents, path):
    t7.save(contents, path)
    return thnn_cy.load(path)


def views():
    """They keep the sizes of the last batch in training."""
    sizes = [2500, -1], [50, 50, -1]
    return [layer("View", size=size, numInputDims=5 - len(size)) for size in sizes]


def checkpoint(rng, cell="LSTM", batchnorm=False):
    """A model, which has no `output` as it skips its parent's constructor, and TEXT's scores."""
    width = 4 * 5 if cell == "LSTM" else 5
    table, weight, bias = (rng.normal(size=shape) for shape in [(3, 2), (7, width), width])
    rnn = layer(cell, input_dim=2, hidden_dim=5, weight=weight, bias=bias, remember_states=True)
    linear = layer("Linear", weight=rng.normal(size=(3, 5)), bias=rng.normal(size=3))
    (view1, view2), hidden = views(), hidden_states(weight, bias, table[TEXT])
    fields = {"idx_to_token": ["a", "\n", "é"], "rnns": [rnn], "view1": view1, "view2": view2}
    layers = [layer("LookupTable", weight=table), rnn]
    if batchnorm:
        (view_in, view_out), hidden = views(), (hidden - 1) / np.sqrt(4 + 1e-5)
        norm = layer("BatchNormalization", running_mean=np.ones(5), running_var=np.full(5, 4.0))
        layers += [view_in, norm, view_out, layer("Dropout", p=0.5, v2=True)]
        fields |= {"bn_view_in": [view_in], "bn_view_out": [view_out], "batchnorm": 1}
    model = t7.Record("nn.LanguageModel", fields | {"net": chain(*layers, view1, linear, view2)})
    return {"model": model, "i": 8}, hidden @ linear["weight"].T + linear["bias"]


@pytest.mark.parametrize("cell", ["LSTM", "VanillaRNN"])
@pytest.mark.parametrize("batchnorm", [False, True])
def test_a_checkpoint_runs_and_is_saved_in_torch_rnns_layout(cell, batchnorm, path, rng):
    contents, scores = checkpoint(rng, cell, batchnorm)
    net = loaded(contents, path)
    halves = [net.forward(half) for half in np.hsplit(TEXT, 2)]
    assert_allclose(np.hstack(halves), scores, atol=1e-12)
    assert_allclose(net.freeze().forward(TEXT), scores, atol=1e-12)
    assert net.encode_string("é\n").tolist() == [2, 1]

    net[-1].name = "scores"
    thnn_cy.save(net, path)
    assert_allclose(thnn_cy.load(path, outputs=["scores"]).forward(TEXT), scores, atol=1e-12)
    saved = t7.load(path)
    layers, original = saved["net"]["modules"], contents["model"]["net"]["modules"]
    assert [each.name for each in layers] == [each.name for each in original]
    assert [saved["view1"], saved["view2"], *saved["rnns"]] == [layers[-3], layers[-1], layers[1]]
    assert saved["bn_view_in"] + saved["bn_view_out"] == layers[2:5:2] * batchnorm
    assert (saved["token_to_idx"], saved["vocab_size"]) == ({"a": 1, "\n": 2, "é": 3}, 3)


def test_the_command_describes_a_checkpoint(path, rng, capsys):
    t7.save(checkpoint(rng)[0], path)
    cli.main(["show", str(path), "--input", "2x6"])
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("LanguageModel(3 tokens)", "LSTM(2 -> 5)", "2x6x3"))


def test_an_adapter_takes_any_batch_and_length(path, rng):
    (view_in, view_out), x = views(), rng.normal(size=(2, 3, 4))
    net = chain(view_in, layer("Normalize", p=2, eps=0), view_out)
    adapter = t7.Record(
        "nn.TemporalAdapter", {"net": net, "view_in": view_in, "view_out": view_out}
    )
    assert_allclose(loaded(adapter, path).forward(x), x / np.linalg.norm(x, axis=2, keepdims=True))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model["net"]["modules"].pop(), "Views do not lie in pairs"),
        (lambda model: model["idx_to_token"].append(4), "other than strings"),
        (lambda model: model.fields.update(net=layer("gModule")), "not a Sequential"),
        (lambda model: model["rnns"][0].fields.update(hidden_dim=4), "should have the shapes"),
    ],
)
def test_a_model_of_another_design_is_refused(damage, message, path, rng):
    contents, _ = checkpoint(rng)
    damage(contents["model"])
    with pytest.raises(t7.FormatError, match=message):
        loaded(contents, path)


@pytest.mark.parametrize(
    "record",
    [
        layer("LSTM", inputSize=2, outputSize=3, modules=[layer("Tanh")]),
        layer("LanguageModel", core=layer("Tanh"), vocab_size=3),
        layer("NoiseFill", num_noise_channels=1, mult=1, buffer=np.empty(0)),
        layer("NoiseFill", num_noise_channels=1, n_colors=3),
        layer("SpatialCircularPadding", pad_l=1, pad_r=1, pad_t=1, pad_b=1, active=False),
    ],
    ids=lambda record: record.name,
)
def test_a_namesake_is_unknown_until_it_is_registered(record, path):
    for net in chain(record), layer("Sequencer", modules=[record]):
        with pytest.raises(t7.FormatError, match=f"The built-in {record.name} is .*other fields"):
            loaded(net, path)

    class Own(nn.Module):
        pass

    t7.register(record.name, Own)
    thnn_cy.save(loaded(chain(record), path), path)
    assert type(thnn_cy.load(path)[0]) is Own


@pytest.mark.parametrize("fields", [{}, {"mult": 0.25}])
def test_noise_fills_the_last_planes(fields, path):
    net, x = (
        loaded(layer("NoiseFill", num_noise_channels=2, **fields), path),
        -np.ones((2, 3, 9, 9)),
    )
    nn.manualSeed(0)
    first, second = (net.forward(x) / [[[1]], *[[[fields.get("mult", 1)]]] * 2] for _ in range(2))
    assert_array_equal(first[:, 0], x[:, 0])
    assert_allclose(np.quantile(first[:, 1:], [0, 0.5, 1]), [0, 0.5, 1], atol=0.1)
    assert (first != second)[:, 1:].all()
    with pytest.raises(ValueError, match="has 1 planes, of which 2"):
        net.forward(x[:, :1])


def test_circular_padding_wraps_the_corners_too(path):
    net = loaded(layer("SpatialCircularPadding", pad_l=1, pad_r=2, pad_t=1, pad_b=0), path)
    x = np.array([[[1.0, 2, 3], [4, 5, 6]]])
    assert net.forward(x).tolist() == [[[6, 4, 5, 6, 4, 5], [3, 1, 2, 3, 1, 2], [6, 4, 5, 6, 4, 5]]]
    with pytest.raises(ValueError, match=r"padding is \(1, 2\), expected 0 to 1"):
        net.forward(x[..., :1])


def test_depth_expansion_takes_a_quarter_of_the_planes_for_each_corner(path):
    y = loaded(layer("w2nn.DepthExpand2x"), path).forward(np.arange(8.0).reshape(1, 8, 1, 1))
    assert y.tolist() == [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]


def test_torch7_cannot_mistake_unaligned_corners(path):
    for aligned, package in (True, "nn"), (False, "thnn_cy"):
        thnn_cy.save(nn.SpatialUpSamplingBilinear(2, align_corners=aligned), path)
        assert t7.load(path).name == f"{package}.SpatialUpSamplingBilinear"
        assert thnn_cy.load(path).align_corners is aligned
