"""torch-rnn's layers: their formulas, their states, and the text that a model writes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.torch_rnn import hidden_states

from thnn_cy import nn

both_cells = pytest.mark.parametrize("cell", [nn.LSTM, nn.VanillaRNN])


def remembering(layer):
    layer.remember_states = True
    return layer.double()


def model(tokens="abc", **settings):
    nn.manualSeed(0)
    return nn.LanguageModel(idx_to_token=tokens, wordvec_size=4, rnn_size=8, **settings)


@both_cells
def test_the_output_is_the_definition(cell, dtype, rng):
    layer = cell(3, 5)._convert(dtype)
    layer.bias[...] = rng.normal(size=layer.bias.shape)
    x, (h0, c0) = rng.normal(size=(2, 7, 3)).astype(dtype), rng.normal(size=(2, 2, 5)).astype(dtype)
    for states in [], [h0], [h0, c0] if cell is nn.LSTM else []:
        expected = hidden_states(layer.weight, layer.bias, x, *states)
        actual = layer.forward([*states[::-1], x] if states else x)
        assert_allclose(actual, expected, atol=20 * np.finfo(dtype).eps)


@both_cells
def test_remembered_states_continue_a_sequence(cell, rng):
    layer, x = remembering(cell(3, 5)), rng.normal(size=(2, 7, 3))
    whole = layer.forward(x)
    with pytest.raises(ValueError, match=r"batch of 1.* are for 2: call resetStates"):
        layer.forward(x[:1])
    layer.resetStates().forward(x[:, :4]).fill(np.nan)  # The output is the caller's own.
    assert_allclose(layer.forward(x[:, 4:]), whole[:, 4:], atol=1e-14)
    assert_array_equal(layer.clone().forward(x), whole)
    assert_array_equal(layer.clearState().forward(x), whole)
    assert layer.float().forward(x.astype(np.float32)).dtype == np.float32


def test_the_gradient_stops_at_remembered_states(rng):
    layer, x = remembering(nn.VanillaRNN(3, 5)), rng.normal(size=(2, 4, 3))
    twin, h0 = layer.clone(), layer.forward(x)[:, -1]
    y = layer.forward(x)
    assert_array_equal(twin.forward([h0, x]), y)
    assert_allclose(layer.backward(x, y), twin.backward([h0, x], y)[1], atol=1e-14)
    assert_allclose(layer.gradWeight, twin.gradWeight, atol=1e-14)


def test_every_call_of_a_frozen_network_starts_from_zero_states(rng):
    layer, x = remembering(nn.LSTM(3, 3)), rng.normal(size=(2, 4, 3))
    net = nn.Sequential(layer, nn.Tanh(), layer)
    expected, frozen = net.forward(x), net.freeze()
    for count in 2, 2, 1:
        assert_allclose(frozen.forward(x[:count]), expected[:count], atol=1e-14)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4, 3)], r"shape \(4, 3\), expected \(N, T, 3\)"),
        ([(2, 0, 3)], r"expected \(N, T, 3\)"),
        ([(1, 5), (2, 4, 3)], r"h0 has shape \(1, 5\), expected \(2, 5\)"),
        ([(2, 5)] * 3 + [(2, 4, 3)], r"list of 4, expected x or \[c0, h0, x\]"),
    ],
)
def test_a_wrong_input_is_named(shapes, message):
    arrays = [np.zeros(shape, np.float32) for shape in shapes]
    with pytest.raises(ValueError, match=message):
        nn.LSTM(3, 5).forward(arrays if arrays[1:] else arrays[0])


def test_text_is_encoded_by_characters_or_by_bytes():
    by_character, by_byte = model("aé"), model(["a", "\udca9", "\udcc3"])
    assert by_character.encode_string("éa").tolist() == [1, 0]
    assert by_byte.encode_string("éa").tolist() == [2, 1, 0]
    assert by_character.decode_string([1, 0]) == by_byte.decode_string([2, 1, 0]) == "éa"
    assert by_byte.decode_string([2, 0]) == "\ufffda"
    assert by_byte.decode_string([]) == by_byte.sample(length=0) == ""
    with pytest.raises(ValueError, match="'z' is not in the model's vocabulary"):
        by_byte.encode_string("az")
    for index in -1, 3:
        with pytest.raises((ValueError, IndexError), match=str(index)):
            by_byte.decode_string([index])


def test_a_trained_model_continues_its_text():
    net, criterion = model(num_layers=1, dropout=0.1, batchnorm=True), nn.CrossEntropyCriterion()
    text = net.encode_string("aabc" * 6)
    for _ in range(100):
        net.resetStates().zeroGradParameters()
        scores = net.forward(x := text[None, :-1])[0]
        criterion.forward(scores, text[1:])
        net.backward(x, criterion.backward(scores, text[1:])[None], gradInput=False)
        net.updateParameters(0.3)
    assert net.sample(length=12, start_text="aa", sample=False) == "aabc" * 3
    assert net.train


def test_samples_follow_the_softmax_at_their_temperature():
    net = model(num_layers=0)
    net[-1][0].weight[...], net[-1][0].bias[...] = 0, np.log([1, 2, 3])
    text = net.sample(length=2000, temperature=0.5)
    shares = [text.count(token) / len(text) for token in "abc"]
    assert_allclose(shares, np.array([1, 4, 9]) / 14, atol=0.04)
    for settings in {"temperature": 0}, {"temperature": np.inf}, {"length": 1, "start_text": "ab"}:
        with pytest.raises(ValueError, match=next(iter(settings))):
            net.sample(**settings)


def test_a_diverged_model_writes_no_text():
    net = model()
    net[1].weight[0, 0] = np.nan
    with pytest.raises(ValueError, match="hold NaN"):
        net.sample(start_text="a")


@pytest.mark.parametrize("tokens", [{"1": "a", "2": "b"}, b"ab"])
def test_a_vocabulary_is_a_list_of_strings(tokens):
    """torch-rnn's JSON files hold a dict, whose keys would pass for the tokens."""
    with pytest.raises(TypeError, match="list of strings"):
        model(tokens)
