"""How thnn-cy run finds, reads and writes pictures."""

import io
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

import thnn_cy
from thnn_cy import nn
from thnn_cy.cli import images, normalization


def as_batch(pixels):
    return pixels.transpose(2, 0, 1)[None] / 255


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


def test_a_deep_tiff_says_what_is_white(command):
    save_tiff(b"\xcc\xcc\0\0", bits=16, photometric=0)
    command("run same.t7 a.tif --grey -o y.npy")
    assert_allclose(np.load("y.npy").ravel(), [0.2, 1])


def test_deep_colour_and_floats_keep_their_values(command):
    save_tiff(np.arange(1, 7, dtype="<u2").tobytes(), bits=16, photometric=2, samples=3)
    command("run same.t7 a.tif --scale 65535 -o y.npy")
    assert_allclose(np.load("y.npy").ravel(), [1, 4, 2, 5, 3, 6])
    Image.fromarray(np.float32([[-3.5, 700]])).save("a.tif")
    command("run same.t7 a.tif --grey -o y.npy")
    assert np.load("y.npy").ravel().tolist() == [-3.5, 700]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"bits": 8, "sample_format": 2}, "signed"),
        ({"bits": 12}, "12 bits"),
        ({"bits": 16, "photometric": 32803}, "not grey, RGB or CMYK"),  # A sensor's mosaic.
        ({"bits": 8, "photometric": 2, "samples": 4}, "transparency or data"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tags, message, command):
    save_tiff(bytes(12), **tags)
    assert message in command("run same.t7 a.tif -o y.npy", 1).err


def test_half_transparent_and_grey_pixels_match_pillows(command, rng):
    image = Image.fromarray(rng.integers(0, 256, (4, 6, 4), np.uint8))
    image.save("a.png")
    flat = Image.alpha_composite(Image.new("RGBA", (6, 4), "white"), image)
    command("run same.t7 a.png --grey --scale 255 -o y.npy")
    assert_allclose(np.load("y.npy")[0, 0], flat.convert("L"), atol=1)


@pytest.mark.parametrize("size", [(20, 30), (80, 121), (25, 200), (40, 61)])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_stretching_is_bilinear_and_keeps_the_centre(size, orientation, command):
    y, x = np.mgrid[:40, :60]
    upright = Image.fromarray(np.uint8(128 + 100 * np.sin(x / 5) * np.cos(y / 4)))
    turns = {3: "ROTATE_180", 6: "ROTATE_90", 7: "TRANSVERSE"}
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright.transpose(Image.Transpose[turns[orientation]]) if orientation > 1 else upright
    stored.save("a.png", exif=exif)
    command(f"run same.t7 a.png --grey --scale 255 --size {size[0]}x{size[1]} -o y.npy")
    expected = np.asarray(upright.convert("F").resize(size[::-1], Image.Resampling.BILINEAR))
    assert_allclose(np.load("y.npy")[0, 0, 1:-1, 1:-1], expected[1:-1, 1:-1], atol=1)


@pytest.mark.usefixtures("pixels")
@pytest.mark.parametrize(("most", "size"), [(3, (2, 3)), (1, (1, 1)), (100, (4, 6))])
def test_max_size_keeps_the_proportions_and_never_enlarges(most, size, command):
    command(f"run same.t7 a.png --max-size {most} -o y.npy")
    assert np.load("y.npy").shape == (1, 3, *size)


def test_a_jpeg_that_is_decoded_at_a_fraction_of_its_size_looks_the_same(command):
    Image.radial_gradient("L").resize((803, 645)).save("a.jpg", quality=95)
    command("run same.t7 a.jpg --grey --scale 255 --size 20x24 -o y.npy")
    expected = np.asarray(Image.open("a.jpg").resize((24, 20), Image.Resampling.BILINEAR))
    assert_allclose(np.load("y.npy")[0, 0], expected, atol=4)


@pytest.fixture
def photo(rng):
    return Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8))


def encoded(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("options", ["", "--size 8", "--size 99"])
@pytest.mark.parametrize(
    ("format", "ending"),
    [
        ("JPEG", b""),
        ("JPEG", b"\xff\xd9"),
        ("PNG", b""),
        ("TIFF", b""),
        ("GIF", b""),
        ("WebP", b""),
    ],
)
def test_a_file_that_is_cut_off_is_refused(format, ending, options, command, photo):
    data = encoded(photo, format)
    Path("cut").write_bytes(data[: len(data) * 2 // 3] + ending)
    assert "damaged or cut off" in command(f"run same.t7 cut -o y.npy {options}", 1).err


def test_odd_files_that_hold_all_their_pixels_are_read(command, photo, rng):
    text = PngImagePlugin.PngInfo()
    text.add_text("XMP", "ab" * 700_000, zip=True)
    jpeg = encoded(photo, "JPEG")
    files = {
        "unended.jpg": jpeg[:-2] + bytes(16) + b"\xff\x19" + rng.bytes(5000),
        "text.png": encoded(photo, "PNG", pnginfo=text),
        "profile.png": encoded(photo, "PNG", icc_profile=bytes(1_500_000)),
        "name[1].png": encoded(photo, "PNG"),
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
        assert not command(f"run same.t7 {name} --scale 255 -o y.npy").err
        expected = Image.open(io.BytesIO(jpeg)) if name.endswith("jpg") else photo
        assert_allclose(np.load("y.npy")[0].transpose(1, 2, 0), expected, atol=3, err_msg=name)


def test_the_limit_on_pixels_is_stated(command, photo):
    data = bytearray(encoded(photo, "JPEG"))
    start = data.index(b"\xff\xc0") + 5
    data[start : start + 4] = struct.pack(">HH", 20000, 30000)
    Path("a.jpg").write_bytes(data)
    assert "the limit is 500 million pixels" in command("run same.t7 a.jpg --size 8", 1).err


@pytest.mark.usefixtures("pixels")
def test_a_missing_library_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvips", None)
    monkeypatch.delitem(sys.modules, images.__name__)
    assert "thnn_cy[images]" in command("run same.t7 a.png", 1).err


def save_pages(name, *pages, chained=True):
    """Writes a TIFF of two pixels with these tags added to each page."""
    data = b"II*\0" + struct.pack("<I", 12) + b"\x33\xff\0\0"
    for number, page in enumerate(pages, 1):
        tags = {256: 2, 257: 1, 258: 8, 262: 1, 273: 8, 279: 4} | page
        following = len(data) + 6 + 12 * (len(tags) + (not chained and number == 1))
        tags |= {330: following} if not chained and number == 1 else {}
        data += struct.pack("<H", len(tags))
        data += b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
        data += struct.pack("<I", following if chained and number < len(pages) else 0)
    Path(name).write_bytes(data)


def test_a_thumbnail_or_one_frame_of_many_is_refused(command, pixels):
    save_pages("a.cr2", {})
    save_pages("raw", {254: 1}, {256: 4, 262: 32803}, chained=False)
    for name in "a.cr2", "raw":
        assert "raw file" in command(f"run same.t7 {name} -o y.npy", 1).err
    for name in "a.gif", "a.apng", "a.webp", "a.tif":
        Image.fromarray(pixels).save(name, save_all=True, append_images=[Image.fromarray(~pixels)])
        assert "several pictures" in command(f"run same.t7 {name} -o y.npy", 1).err
    assert not Path("y.npy").exists()


def test_a_picture_that_previews_follow_is_read(command, pixels):
    for chained in True, False:
        save_pages("a.tif", {}, {254: 1, 256: 1}, chained=chained)
        command("run same.t7 a.tif --grey -o y.npy")
        assert_allclose(np.load("y.npy").ravel(), [0.2, 1])
    Image.fromarray(pixels).save("a.mpo", save_all=True, append_images=[Image.new("RGB", (2, 2))])
    command("run same.t7 a.mpo -o y.npy")
    assert np.load("y.npy").shape == (1, 3, 4, 6)


def test_a_folder_gives_its_images_and_the_rest_is_skipped(command, photo):
    Path("in/older.png").mkdir(parents=True)
    assert "has no images" in command("run same.t7 in -o out", 1).err
    for name in "b.PNG", "a.jpeg":
        photo.save(f"in/{name}")
    for name in "notes.txt", "._a.jpeg":
        Path("in", name).write_text("hello")
    assert "in: skipped notes.txt, older.png\n" in command("run same.t7 in -o out --format jpg").err
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.jpg", "b.jpg"]
    photo.save("in/c.bmp")
    assert "c.bmp: neither an image in JPEG" in command("run same.t7 in -o out", 1).err


def test_a_jpeg_is_written(command):
    ramp = Image.linear_gradient("L").convert("RGB")
    ramp.save("a.png")
    command("run same.t7 a.png -o y.jpeg")
    with Image.open("y.jpeg") as written:
        assert written.format == "JPEG"
        assert_allclose(np.asarray(written, int), ramp, atol=2)
    np.save("x.npy", np.zeros((2, 70000)))
    assert "cannot write 2x70000 pixels as jpg" in command("run same.t7 x.npy -o y.jpg", 1).err
    assert not Path("y.jpg").exists()


@pytest.mark.parametrize("format", ["png", "jpg"])
def test_a_full_disk_is_reported_while_a_picture_is_written(format, command, rng):
    np.save("x.npy", rng.random((3, 200, 200)))
    Path(f"y.{format}").symlink_to("/dev/full")
    assert "No space left" in command(f"run same.t7 x.npy -o y.{format}", 1).err


def test_strips_change_nothing(command, photo, monkeypatch):
    monkeypatch.setattr(normalization, "STRIP", 500)
    photo.save("a.png")
    command("run same.t7 a.png --bgr --mean 1,2,3 -o y.png")
    assert_array_equal(Image.open("y.png"), photo)
    command("run same.t7 a.png --label-map -o y.png")
    assert_array_equal(Image.open("y.png"), VOC[np.argmax(photo, -1)])


VOC = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0], [0, 0, 128]])


@pytest.mark.parametrize("axis", [1, 3])
def test_scores_for_each_pixel_become_a_label_map(axis, command):
    classes = np.array([[0, 4, 4, 1] * 3] * 6)
    net = nn.Sequential(nn.Transpose((1, 2), (2, 3)) if axis == 3 else nn.Identity())
    thnn_cy.save(net, "net.t7")
    np.save("x.npy", np.eye(5)[classes].transpose(2, 0, 1)[None])
    Path("names").write_text("sky\ncat\ndog\ncow\ngoat")
    printed = command("run net.t7 x.npy --labels names --top 2 -o y.png").out
    assert printed.endswith("y.png, a label map of goat (#000080, 50.0%), sky (#000000, 25.0%)\n")
    assert_array_equal(Image.open("y.png"), VOC[classes])


@pytest.mark.parametrize("width", [1, 3])
def test_a_narrow_label_map_is_not_taken_for_a_picture(width, command):
    classes = np.arange(6 * width).reshape(6, width) % 5
    np.save("x.npy", np.eye(5)[classes].transpose(2, 0, 1)[None])
    command("run same.t7 x.npy -o y.png")
    assert_array_equal(Image.open("y.png"), VOC[classes])


def test_one_plane_of_class_numbers_becomes_a_label_map(command):
    np.save("x.npy", classes := np.array([[0, 1], [3, 2]]))
    command("run same.t7 x.npy --label-map -o y.png")
    assert_array_equal(Image.open("y.png"), VOC[classes])
    np.save("x.npy", classes / 2)
    assert "numbers of classes" in command("run same.t7 x.npy --label-map -o y.png", 1).err
