"""`from_keras` against the recorded answers of Keras 2's own layers."""

import json
import math
import re

import numpy as np
import pytest
from support import DATA

from thnn_cy import nn

LAYERS = {1: nn.TemporalConvolutionLocal, 2: nn.SpatialConvolutionLocal}


def recorded():
    """For each layer: its settings, and its input, kernel, bias and output."""
    with np.load(DATA / "keras" / "layers.npz") as file:
        index, numbers = json.loads(file["index"].tobytes()), file["numbers"].astype(np.float32)
    for case in index:
        *arrays, numbers = np.split(numbers, np.cumsum([*map(math.prod, case["shapes"])]))
        arrays = [*map(np.reshape, arrays, case["shapes"])]
        yield pytest.param(
            case["settings"], *arrays, id="-".join(map(str, case["settings"].values()))
        )


CASES = pytest.mark.parametrize(("settings", "x", "kernel", "bias", "y"), list(recorded()))


def planar(array, settings):
    return np.moveaxis(array, -1, 1) if settings["data_format"] == "channels_last" else array


@CASES
def test_a_layer_gives_the_answers_of_keras(settings, x, kernel, bias, y):
    layer = LAYERS[x.ndim - 2].from_keras(kernel, bias, x.shape[1:], **settings)
    if x.ndim == 4:
        x, y = planar(x, settings), planar(y, settings)
    np.testing.assert_array_equal(layer.forward(x), y, strict=True)
    np.testing.assert_array_equal(layer.freeze().forward(x), y, strict=True)


@CASES
def test_a_pytorch_layer_gives_the_answers_of_keras(settings, x, kernel, bias, y):
    torch, ours = pytest.importorskip("torch"), pytest.importorskip("thnn_cy.torch")
    kind = getattr(ours, f"LocallyConnected{x.ndim - 2}d")
    layer = kind.from_keras(kernel, bias, x.shape[1:], **settings | {"implementation": None})
    got = layer(torch.tensor(planar(x, settings)))
    np.testing.assert_array_equal(got.detach(), planar(y, settings), strict=True)
    got.sum().backward()
    assert [name for name, each in layer.named_parameters() if each.grad.any()] == [
        "weight",
        "bias",
    ]


def test_a_layer_owns_its_weights_and_keeps_their_dtype():
    kernel = np.arange(3.0).reshape(3, 1, 1)
    layer = nn.TemporalConvolutionLocal.from_keras(kernel, None, (3, 1), 1)
    kernel[:] = 0
    np.testing.assert_array_equal(
        layer.forward(np.ones((3, 1))), [[0.0], [1.0], [2.0]], strict=True
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_shape": (None, 7, 2)}, "expected 2 sizes, without the batch"),
        ({"input_shape": (8, 2)}, "kernel has shape (5, 6, 4), expected (6, 6, 4)"),
        ({"data_format": "NWC"}, "data_format is 'NWC'"),
        ({"kernel_size": (3, 3)}, "kernel_size is (3, 3)"),
        ({"kernel_size": 9}, "expected it to fit"),
        ({"padding": "causal"}, "padding is 'causal'"),
        ({"padding": "same"}, "which implementation 1 does not have"),
        ({"implementation": 2}, "not that of implementation 2"),
        ({"kernel": np.ones((5, 6))}, "not that of implementation 1, 2 or 3"),
        ({"kernel": np.ones((7, 2, 4, 4))}, "expected (7, 2, 5, 4)"),
        ({"kernel": np.ones(31)}, "expected 30 weights for each filter"),
        ({"bias": np.ones((4, 5))}, "bias has shape (4, 5), expected (5, 4)"),
    ],
)
def test_weights_that_misfit_their_settings_are_refused(change, message):
    given = {"kernel": np.ones((5, 6, 4)), "bias": None, "input_shape": (7, 2), "kernel_size": 3}
    with pytest.raises(ValueError, match=re.escape(message)):
        nn.TemporalConvolutionLocal.from_keras(**given | change)


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (ValueError, "dW is 0", lambda: nn.TemporalConvolutionLocal(1, 1, 5, 3, 0)),
        (ValueError, "kH is 6.* iH = 5", lambda: nn.SpatialConvolutionLocal(1, 1, 9, 5, 6, 6)),
        (ValueError, "padH is -1", lambda: nn.SpatialConvolutionLocal(1, 1, 5, 5, 1, 1, padH=-1)),
        (TypeError, r"iW is \(5,\)", lambda: nn.SpatialConvolutionLocal(1, 1, (5,), 5, 1, 1)),
        (
            ValueError,
            "given too",
            lambda: nn.TemporalConvolutionLocal(1, 1, 5, 3, 1, 1, padding="same"),
        ),
    ],
)
def test_a_bad_window_is_refused(error, message, make):
    with pytest.raises(error, match=message):
        make()
