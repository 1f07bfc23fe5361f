"""thnn-cy show and thnn-cy run, on ONNX models."""

import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.onnx_cases import BRANCHES, classifier, weights
from support.onnx_models import parse

import thnn_cy


def save_identity(signature):
    onnx.save(parse(f"model ({signature} x) => ({signature} y) {{ y = Identity(x) }}"), "same.onnx")


def test_show_describes_a_model_and_times_its_steps(command, rng):
    onnx.save(classifier(rng), "model.onnx")
    plain = command("show model.onnx").out
    assert plain.startswith("input  image: float32[n, 3, h, w]\noutput scores: float32[n, 4]\n")
    assert re.search(r"^Conv +1$", plain, re.MULTILINE)
    assert plain.endswith("\n132 parameters\n")

    header, *steps, total = (
        command("show model.onnx --input 2x3x8x8").out[len(plain) + 1 :].splitlines()
    )

    assert header.split() == ["step", "operator", "algorithm", "output", "ms"]
    assert any(re.fullmatch(r".*  Convolution.*  \w.* 2x4x8x8 +[\d.]+", step) for step in steps)
    assert re.fullmatch(rf"{len(steps)} steps, [\d.]+ ms", total)
    assert "the model takes image: float32" in command("show model.onnx --input 3x8x8", 1).err


def test_show_takes_the_value_of_a_scalar(command, rng):
    onnx.save(parse(BRANCHES, **weights(rng)), "model.onnx")
    assert "Matmul" in command("show model.onnx --input 3x4 --input 16").out
    assert "Matmul" not in command("show model.onnx --input 3x4 --input 8").out
    assert "once for each of ['x', 'rate']" in command("show model.onnx --input 3x4", 1).err
    assert "can give only one" in command("run model.onnx x.npy", 1).err


def test_run_prints_the_classes_of_an_image(command, pixels, rng):
    onnx.save(classifier(rng), "model.onnx")
    scores = thnn_cy.load("model.onnx").forward(pixels.transpose(2, 0, 1)[None] / np.float32(255))
    assert command("run model.onnx a.png --top 1").out.startswith(f"a.png: {scores.argmax()} (")
    assert "--training does not apply" in command("run model.onnx a.png --training", 1).err


@pytest.mark.parametrize(
    ("signature", "shape"),
    [
        ("float[n, 3, h, w]", (1, 3, 4, 6)),
        ("float[1, 1, 8, 5]", (1, 1, 8, 5)),
        ("float[n, 8, 5, 3]", (1, 8, 5, 3)),
        ("float[n, 3, 8, w]", (1, 3, 8, 12)),
        ("double[3, h, w]", (3, 4, 6)),
    ],
)
def test_an_image_takes_the_form_that_the_model_declares(signature, shape, command, pixels):
    save_identity(signature)
    command("run same.onnx a.png -o y.npy")
    assert np.load("y.npy").shape == shape


def test_channels_last_images_are_normalised_and_written_back(command, pixels):
    save_identity("float[n, h, w, 3]")
    command("run same.onnx a.png --bgr --mean 0,1,2 -o y.npy")
    assert_allclose(np.load("y.npy")[0], pixels[..., ::-1] / 255 - [0, 1, 2], atol=1e-6)
    command("run same.onnx a.png --bgr --mean 0,1,2 -o y.png")
    assert_array_equal(Image.open("y.png"), pixels)


def test_a_model_of_integers_gets_only_values_that_fit(command, pixels):
    save_identity("uint8[n, h, w, 3]")
    command("run same.onnx a.png --scale 255 -o y.npy")
    assert_array_equal(np.load("y.npy")[0], pixels)
    assert "give --scale 255" in command("run same.onnx a.png -o y.npy", 1).err
    for value in 256, 0.5:
        np.save("x.npy", np.full((1, 2, 2, 3), value))
        assert "values that uint8 cannot hold" in command("run same.onnx x.npy -o y.npy", 1).err


def test_a_layer_is_a_value_of_the_model(command, pixels):
    text = "model (float[n, 3, h, w] x) => (float[n, 3, h, w] y) { a = Neg(x) y = Exp(a) }"
    onnx.save(parse(text), "model.onnx")
    command("run model.onnx a.png --layer a -o y.npy")
    assert_allclose(np.load("y.npy")[0], pixels.transpose(2, 0, 1) / -255, atol=1e-6)
    assert "its last are a (Neg), y (Exp)" in command("run model.onnx a.png --layer b", 1).err


@pytest.mark.parametrize("signature", ["float[n, 24]", "float[n, 4, h, w]", "float[1, 1, d, h, w]"])
def test_a_model_that_takes_no_pictures_says_so(signature, command, pixels):
    save_identity(signature)
    assert "not a picture; give it a .npy" in command("run same.onnx a.png", 1).err


def test_whole_numbers_for_each_pixel_become_a_label_map(command, pixels):
    text = "model (float[n, h, w, 3] x) => (int64[n, h, w] y) { y = ArgMax<axis=3, keepdims=0>(x) }"
    onnx.save(parse(text), "model.onnx")
    command("run model.onnx a.png -o y.png")
    assert_array_equal(Image.open("y.png"), 128 * np.eye(3, k=-1)[pixels.argmax(-1)])
