"""thnn-cy show and thnn-cy run."""

import io
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import DATA

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.recording import record

FILES = DATA / "t7"


def as_batch(pixels):
    return pixels.transpose(2, 0, 1)[None] / 255


def test_show_counts_shared_parameters_once(command):
    lines = command("show FILES/shared_transposed.t7").out.splitlines()
    count = thnn_cy.load(FILES / "shared_transposed.t7").getParameters()[0].size
    assert lines[-1] == f"{count:,} parameters, float32"


def test_show_gives_each_use_of_a_layer_its_shape_and_time(command):
    pooling = nn.SpatialMaxPooling(2, 2)
    thnn_cy.save(nn.Sequential(nn.SpatialConvolution(3, 4, 1, 1), pooling, pooling), "net.t7")
    lines = command("show net.t7 --input 2x3x8x8").out.splitlines()
    assert re.fullmatch(r"  \(0\) SpatialConvolution\(3 -> 4, 1x1\) +16 +2x4x8x8 +[\d.]+", lines[2])
    assert [line.split()[-2] for line in lines[3:5]] == ["2x4x4x4", "2x4x2x2"]
    assert lines[7].split() == ["step", "operator", "algorithm", "output", "ms"]
    assert any("Convolution + bias" in line for line in lines[8:])
    assert "layer 0, SpatialConvolution" in command("show net.t7 --input 2x5x8x8", 1).err


def test_show_takes_several_inputs_and_a_key(command):
    t7.save({"a": record(nn.JoinTable(0)), "b": record(nn.Abs())}, "two.t7")
    assert "pick one with --key: 'a', 'b'" in command("show two.t7", 1).err
    assert " 5x4 " in command("show two.t7 --key a --input 2x4 --input 3x4").out


def test_run_prints_the_top_classes_of_each_sample(command):
    np.save("x.npy", [[1, 3, 2], [0.5, 0, -1]])
    assert command("run same.t7 x.npy --top 2").out.splitlines() == [
        "x.npy[0]: 1 (3), 2 (2)",
        "x.npy[1]: 0 (0.5), 1 (0)",
    ]
    Path("names").write_bytes("\ufeffcat \r\nchèvre\r\ndog\r\n".encode())
    assert "[0]: chèvre (3), dog (2), cat (1)" in command("run same.t7 x.npy --labels names").out
    Path("names").write_text("cat\ngoat", "utf-16")
    assert "names is not UTF-8" in command("run same.t7 x.npy --labels names", 1).err


def test_a_label_that_the_locale_lacks_is_escaped(command, monkeypatch):
    np.save("x.npy", [1])
    Path("names").write_text("chèvre", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("run same.t7 x.npy --labels names")
    assert sys.stdout.buffer.getvalue() == b"x.npy: ch\\xe8vre (1)\n"


def test_run_gives_torch7s_output(command):
    with np.load(FILES / "thnets_model.npz") as file:
        np.save("x.npy", file["image"])
        command("run FILES/thnets_model x.npy -o y.npy")
        assert_allclose(np.load("y.npy"), file["output"], atol=1e-5)


def test_preprocessing_is_applied_and_undone(command, pixels):
    options = "--scale 255 --mean 100,110,120 --std 2 --bgr"
    command(f"run same.t7 a.png {options} -o y.npy")
    expected = (as_batch(pixels[..., ::-1] - [100, 110, 120]) * 255) / 2
    assert_allclose(np.load("y.npy"), expected, atol=1e-4)
    command(f"run same.t7 a.png {options} -o y.png")
    assert_array_equal(Image.open("y.png"), pixels)


@pytest.mark.usefixtures("pixels")
def test_an_image_gets_the_size_asked_for_and_the_planes_the_network_needs(command):
    thnn_cy.save(nn.SpatialConvolution(1, 2, 1, 1).double(), "grey.t7")
    command("run grey.t7 a.png --size 5x7 -o y.npy")
    assert np.load("y.npy").shape == (1, 2, 5, 7)
    net = nn.Sequential(nn.SpatialContrastiveNormalization(1), nn.Reshape(24), nn.Linear(24, 2))
    thnn_cy.save(net, "contrast.t7")
    command("run contrast.t7 a.png")


@pytest.mark.usefixtures("pixels")
def test_a_bad_file_is_reported_and_the_rest_go_on(command):
    Path("text.jpg").write_text("hello")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:60])
    Path("cut.npy").write_bytes(b"\x93NUMPY\x01\0\x04\0{'''")
    np.save("pickled.npy", np.array([{}]))
    Image.new("I", (2, 2)).save("wide.tif")
    files = "none.png text.jpg cut.png cut.npy pickled.npy wide.tif a.png"
    output = command(f"run same.t7 {files} -o out", 1)
    assert output.out == f"a.png: wrote {Path('out/a.npy')}\n"
    for part in ("[7/7] a.png", "text.jpg: neither an image", "cut.png: ", "6 of 7 files failed"):
        assert part in output.err


def test_an_output_replaces_neither_an_input_nor_another_output(command, pixels):
    assert "which is an input" in command("run same.t7 a.png --size 2 -o . --format png", 1).err
    assert_array_equal(Image.open("a.png"), pixels)
    Image.fromarray(pixels).save("a.tif")
    assert "the output for a.png" in command("run same.t7 a.png a.tif -o out", 1).err


def test_each_of_several_outputs_gets_a_file(command):
    thnn_cy.save(nn.SplitTable(0), "split.t7")
    np.save("x.npy", [[1, 2], [3, 4]])
    command("run split.t7 x.npy -o y.npy")
    assert [np.load(f"y.{i}.npy").tolist() for i in range(2)] == [[1, 2], [3, 4]]


@pytest.mark.usefixtures("pixels")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "is 1x3x4x6, not classes; use --output"),
        ("a.png -o y.npy", "must be a folder"),
        ("-o y.jpg --format png", "cannot write y.jpg as png"),
        ("--size 4 --max-size 4", "not both"),
        ("--tile 0", "--tile must be at least 1"),
        ("--layer 0 --training", "do not apply with --training"),
        ("--label-map -o y.npy", "--label-map needs a picture"),
        ("--top 1 -o y.png", "give --label-map"),
        ("-o y.tif", "cannot write y.tif"),
        ("-o y.heic", "cannot write y.heic"),
        ("--mean 1,2 -o y.npy", "--mean has 2 values"),
        ("--std 0", "cannot be 0"),
    ],
)
def test_a_mistake_gets_a_message(options, message, command):
    assert message in command(f"run same.t7 a.png {options}", 1).err


def test_a_flattened_picture_is_written_as_a_picture_and_scores_are_not(command, pixels):
    net = nn.Sequential(nn.InplaceClip01(), nn.View(-1).setNumInputDims(3))
    thnn_cy.save(net, "flat.t7")
    command("run flat.t7 a.png -o y.png")
    assert_array_equal(Image.open("y.png"), pixels)
    command("run flat.t7 a.png -o y.npy")
    assert np.load("y.npy").shape == (1, 72)
    thnn_cy.save(net.add(nn.Linear(72, 5)), "scores.t7")
    assert "1x5, not one image" in command("run scores.t7 a.png -o y.png", 1).err


@pytest.mark.usefixtures("pixels")
def test_training_mode_uses_the_inputs_own_statistics(command):
    thnn_cy.save(nn.SpatialBatchNormalization(3, affine=False), "norm.t7")
    command("run norm.t7 a.png --training -o y.npy")
    assert_allclose(np.load("y.npy").mean((2, 3)), 0, atol=1e-6)


@pytest.mark.usefixtures("pixels")
def test_an_error_numbers_the_layers_as_show_does(command):
    net = nn.Sequential(nn.SpatialConvolution(3, 2, 1, 1), nn.ReLU(), nn.Reshape(5))
    thnn_cy.save(net, "net.t7")
    assert "layer 2, Reshape" in command("run net.t7 a.png", 1).err


@pytest.mark.usefixtures("pixels")
@pytest.mark.parametrize("options", ["", "-o y.npy", "--training"])
@pytest.mark.parametrize(
    "view",
    [nn.View(24), nn.View(-1, 24), nn.View(24).setNumInputDims(3), nn.Reshape(-1, 24, False)],
    ids=repr,
)
def test_one_sample_is_not_taken_for_a_batch(view, options, command):
    thnn_cy.save(nn.Sequential(view, nn.Linear(24, 5)), "net.t7")
    error = command(f"run net.t7 a.png {options}", 1).err
    assert "takes 1x3x4x6 for a batch of 3; try --grey or --size" in error
    assert "batch of 4" in command(f"run net.t7 a.png --grey --size 8x12 {options}", 1).err
    np.save("x.npy", np.ones((2, 3, 4, 6)))
    assert "batch of 6" in command(f"run net.t7 x.npy {options}", 1).err
    assert len(command(f"run net.t7 a.png --grey {options}").out.splitlines()) == 1


@pytest.mark.usefixtures("pixels")
def test_pieces_are_taken_neither_for_colours_nor_for_class_scores(command):
    thnn_cy.save(nn.Sequential(nn.View(24), nn.Linear(24, 24), nn.View(4, 6)), "coder.t7")
    assert "batch of 3" in command("run coder.t7 a.png -o y.png", 1).err
    thnn_cy.save(nn.Sequential(nn.SpatialConvolution(3, 2, 3, 3), nn.View(2)), "scores.t7")
    assert "batch of 8" in command("run scores.t7 a.png", 1).err


@pytest.mark.usefixtures("pixels")
@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.View(3, 4, 6)], (3, 4, 6)),
        ([nn.View(-1, 4, 6)], (3, 4, 6)),
        ([nn.View(-1).setNumInputDims(2)], (3, 24)),
        ([nn.Transpose((1, 2), (2, 3)), nn.View(-1, 3)], (24, 3)),
        ([nn.Reshape(72), nn.Linear(72, 20), nn.View(-1, 10)], (2, 10)),
        ([nn.View(24), nn.Linear(24, 5), nn.View(1, 15)], (1, 15)),
    ],
    ids=["no batch", "any planes", "planes", "pixels", "digits", "joined again"],
)
def test_a_network_may_mean_to_make_rows(layers, shape, command):
    thnn_cy.save(nn.Sequential(*layers), "net.t7")
    command("run net.t7 a.png -o y.npy")
    assert np.load("y.npy").shape == shape


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([[1], [2]], "", "more data follows"),
        ([np.ones((0, 3))], "", "is empty"),
        ([[1e300]], "", "too large for float32"),
        ([np.ones((1, 3, 2, 2))], "--grey -o y.npy", "--grey converts only images"),
        ([np.ones((1, 2, 2, 3))], "--bgr -o y.npy", "--bgr needs three planes"),
        ([[1]], "--top 2 -o y.npy", "not for .npy files"),
        ([[1]], "--labels names -o y.npy", "not for .npy files"),
        ([[1]], "--labels names", "2 labels for 1 classes"),
        ([[1]], "-o names", "neither a folder nor"),
        ([[1]], "-o nowhere/y.npy", "there is no folder nowhere"),
        ([np.full((2, 2), np.nan)], "-o y.png", "holds NaN"),
    ],
)
def test_no_part_of_an_array_or_of_the_options_is_ignored(arrays, options, message, command):
    Path("names").write_text("cat\ngoat")
    with open("x.npy", "wb") as file:
        for array in arrays:
            np.save(file, array)
    assert message in command(f"run same.t7 x.npy {options}", 1).err


def test_a_missing_file_is_named_once(command):
    for line, name in ("run same.t7 x.npy", "x.npy"), ("show net.t7", "net.t7"):
        assert command(line, 1).err == f"thnn-cy: {name}: No such file or directory\n"


def test_a_pipe_is_refused_as_input(command):
    os.mkfifo("x.npy")
    assert "it is a pipe" in command("run same.t7 x.npy", 1).err


def test_a_volumes_depth_is_not_taken_for_its_planes(command, rng):
    net = nn.VolumetricConvolution(3, 2, 1, 1, 1)
    thnn_cy.save(net, "net.t7")
    np.save("x.npy", x := rng.random((1, 3, 3, 2, 2), np.float32))
    command("run net.t7 x.npy --bgr --mean 1,2,3 -o y.npy")
    expected = net.forward(x[:, ::-1] - np.float32([1, 2, 3]).reshape(3, 1, 1, 1))
    assert_allclose(np.load("y.npy"), expected, atol=1e-5)


@pytest.mark.usefixtures("pixels")
def test_no_output_is_written_if_a_later_one_is_refused(command):
    thnn_cy.save(nn.ConcatTable(nn.Identity(), nn.Reshape(72)), "two.t7")
    assert "not one image" in command("run two.t7 a.png -o y.png", 1).err
    Path("y.1.npy").hardlink_to("a.png")
    assert "which is an input" in command("run two.t7 a.png -o y.npy", 1).err
    assert not list(Path().glob("y.0.*"))


def test_layers_give_their_features(command, pixels):
    net = nn.Sequential(nn.SpatialConvolution(3, 4, 1, 1), nn.ReLU(), nn.Reshape(5))
    net[0].name = "first"
    thnn_cy.save(net, "net.t7")
    command("run net.t7 a.png --layer first --layer -2 -o y.npy")
    expected = net[0].forward(np.float32(as_batch(pixels)))
    assert_allclose(np.load("y.0.npy"), expected, atol=1e-6)
    assert_allclose(np.load("y.1.npy"), expected.clip(0), atol=1e-6)
    assert "the names are 'first'" in command("run net.t7 a.png --layer second", 1).err
    assert "has 4 planes; write .npy" in command("run net.t7 a.png --layer 1 -o y.png", 1).err
