"""thnn-cy show and thnn-cy run."""

import io
import os
import re
import struct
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


def test_images_are_read_as_a_viewer_shows_them(command, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to view.
    Image.fromarray(np.rot90(pixels)).save("turned.png", exif=exif)
    Image.fromarray(np.rot90(pixels[..., 0])).save("scan.png", "TIFF", exif=exif)
    Image.fromarray(pixels).convert("RGBA").save("opaque.png")
    Image.fromarray(pixels).quantize(24).save("palette.png")
    Image.new("RGBA", (6, 4), (9, 9, 9, 0)).save("clear.png")
    Image.fromarray(pixels[..., 0]).save("grey.png")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save("deep.png")
    grey = pixels[..., [0, 0, 0]]
    Image.fromarray(pixels).convert("CMYK").save("inks.png", "TIFF")
    Image.fromarray(pixels).save("garbled.png", exif=b"Exif\0\0no tags at all")
    Image.new("I;16", (6, 4), 7).save("deep_clear.png", transparency=7)
    expected = dict.fromkeys(["turned", "garbled", "opaque", "palette", "inks"], pixels)
    expected |= dict.fromkeys(["clear", "deep_clear"], np.full_like(pixels, 255))
    expected |= dict.fromkeys(["grey", "deep", "scan"], grey)
    command(f"run same.t7 {'.png '.join(expected)}.png -o out")
    for name, image in expected.items():
        assert_allclose(np.load(f"out/{name}.npy"), as_batch(image), atol=1e-6, err_msg=name)


def save_tiff(data, bits, photometric=1, samples=1, planar=1, sample_format=1):
    """Writes a.tif, a row of two pixels."""
    tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 277: samples, 279: len(data)}
    tags |= {284: planar, 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    Path("a.tif").write_bytes(header + data + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("data", "tags"),
    [(b"\x33\x3f\xff", {"bits": 12}), (b"\xcc\xcc\0\0", {"bits": 16, "photometric": 0})],
    ids=["12 bits", "white is zero"],
)
def test_a_deep_tiff_says_what_is_white(data, tags, command):
    save_tiff(data, **tags)
    command("run same.t7 a.tif --grey -o y.npy")
    assert_allclose(np.load("y.npy").ravel(), [0.2, 1])


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"bits": 8, "sample_format": 2}, "signed"),
        ({"bits": 16, "photometric": 2, "samples": 3, "planar": 2}, "separate 16-bit planes"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tags, message, command):
    save_tiff(bytes(12), **tags)
    assert message in command("run same.t7 a.tif -o y.npy", 1).err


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
    Image.fromarray(pixels).save("a.bmp")
    assert "the output for a.png" in command("run same.t7 a.png a.bmp -o out", 1).err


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
        ("-o y.jpg", "cannot write y.jpg"),
        ("-o y.tif", "cannot write y.tif"),
        ("--mean 1,2 -o y.npy", "--mean has 2 values"),
        ("--std 0", "cannot be 0"),
    ],
)
def test_a_mistake_gets_a_message(options, message, command):
    assert message in command(f"run same.t7 a.png {options}", 1).err


@pytest.mark.usefixtures("pixels")
def test_a_missing_pillow_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.delitem(sys.modules, "thnn_cy.cli.images", raising=False)
    monkeypatch.delattr("thnn_cy.cli.images", raising=False)
    assert "thnn_cy[images]" in command("run same.t7 a.png", 1).err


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


def save_pages(name, *pages):
    """Writes a TIFF with these tags added to each page. A page of None has no picture."""
    data = b"II*\0" + struct.pack("<I", 10) + b"\x33\xff"
    for number, page in enumerate(pages, 1):
        tags = {513: 8} if page is None else {256: 2, 257: 1, 258: 8, 262: 1, 273: 8, 279: 2} | page
        data += struct.pack("<H", len(tags))
        data += b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
        data += struct.pack("<I", len(data) + 4 if number < len(pages) else 0)
    Path(name).write_bytes(data)


def test_a_thumbnail_or_one_frame_of_many_is_refused(command, pixels):
    save_pages("a.dng", {254: 1})
    assert "starts with a thumbnail" in command("run same.t7 a.dng -o y.npy", 1).err
    save_pages("a.cr2", {}, None)
    save_pages("a.tif", {}, {254: 1}, {254: 2})
    for name in "a.gif", "a.apng":
        Image.fromarray(pixels).save(name, save_all=True, append_images=[Image.fromarray(~pixels)])
    for name in "a.cr2", "a.tif", "a.gif", "a.apng":
        assert "several pictures" in command(f"run same.t7 {name} -o y.npy", 1).err
    assert not Path("y.npy").exists()


def test_a_picture_that_previews_follow_is_read(command, pixels):
    save_pages("a.tif", {}, {254: 1, 256: 1})
    command("run same.t7 a.tif --grey -o y.npy")
    assert_allclose(np.load("y.npy").ravel(), [0.2, 1])
    Image.fromarray(pixels).save("a.mpo", save_all=True, append_images=[Image.new("RGB", (2, 2))])
    command("run same.t7 a.mpo -o y.npy")
    assert np.load("y.npy").shape == (1, 3, 4, 6)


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
        ([[1]], "--top 2 -o y.npy", "not for --output"),
        ([[1]], "--labels names -o y.npy", "not for --output"),
        ([[1]], "--labels names", "2 labels for 1 classes"),
        ([[1]], "-o names", "neither a folder nor"),
        ([np.full((2, 2), np.nan)], "-o y.png", "holds NaN"),
    ],
)
def test_no_part_of_an_array_or_of_the_options_is_ignored(arrays, options, message, command):
    Path("names").write_text("cat\ngoat")
    with open("x.npy", "wb") as file:
        for array in arrays:
            np.save(file, array)
    assert message in command(f"run same.t7 x.npy {options}", 1).err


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
