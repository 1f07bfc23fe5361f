"""Reads and writes image files, through libvips."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray

try:
    import pyvips
except (ImportError, OSError):
    raise ValueError("images need pyvips: pip install 'thnn_cy[images]'") from None

pyvips.cache_set_max(0)  # Each file is read once, so a cache would only hold on to its pixels.

MOST_PIXELS = 500_000_000
LOADERS = "jpeg", "uhdr", "png", "webp", "tiff", "gif", "heif"
UNKNOWN = "neither an image in JPEG, PNG, WebP, TIFF, GIF or AVIF format, nor a .npy file"
UNDECODABLE = "it is damaged or cut off, or of a kind that libvips cannot decode"
WHITES = {"uchar": 255, "ushort": 65535, "float": 1, "double": 1}
COLOUR_PLANES = {"b-w": 1, "grey16": 1, "srgb": 3, "rgb": 3, "rgb16": 3, "scrgb": 3, "cmyk": 4}
LUMA = 0.299, 0.587, 0.114  # From ITU-R BT.601.
JPEG_MARGIN = 4
SAVERS = {"png": ".png", "jpg": ".jpg[Q=95]"}


def complaints() -> str:
    """Takes the errors and warnings that libvips has collected."""
    return str(pyvips.Error("").detail)


@contextmanager
def explaining(problem: str) -> Iterator[None]:
    complaints()
    try:
        yield
    except pyvips.Error as error:
        if "whole number of bytes" in error.detail:
            raise ValueError("its samples are packed, as in 12 bits; save it with 16") from None
        reason = (error.detail or error.message).splitlines()[0]
        raise ValueError(f"{problem} ({reason})") from None


def is_animated_png(path: Path) -> bool:
    """libvips does not know the chunk that counts the frames, which precedes the pixels."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(re.search(rb"\0\0\0\x08acTL(?!\0\0\0\x01)", data[: data.find(b"IDAT")]))


class Picture:
    """An image file as a viewer shows it: upright, and on white where it is transparent.

    Only its header is read until `pixels` is called.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with explaining(UNDECODABLE):
            self.image = image = self.open()
            self.check_single()
        if image.width * image.height > MOST_PIXELS:
            size = f"{image.height}x{image.width}"
            raise ValueError(
                f"it is {size}, and the limit is {MOST_PIXELS // 10**6} million pixels"
            )
        if image.format not in WHITES:
            raise ValueError("its signed or 32-bit pixels have no set white; use a .npy file")
        self.white, self.colours = WHITES[image.format], COLOUR_PLANES.get(image.interpretation, 0)
        if not self.colours or image.bands - self.colours not in (0, 1):
            raise ValueError("its planes are not grey, RGB or CMYK; use a .npy file")
        self.is_sideways = self.field("orientation") > 4
        self.size = (image.width, image.height) if self.is_sideways else (image.height, image.width)

    def open(self, **options: int) -> Any:
        source = pyvips.Source.new_from_file(os.fsencode(self.path))
        name = pyvips.vips_lib.vips_foreign_find_load_source(source.pointer)
        found = re.search(
            "|".join(LOADERS), pyvips.ffi.string(name).decode().lower() if name else ""
        )
        if not found:
            raise ValueError(UNKNOWN)
        # The gain map of an Ultra HDR photograph is of no use here, and the rest is a plain JPEG.
        self.format = found[0].replace("uhdr", "jpeg")
        load = getattr(pyvips.Image, f"{self.format}load_source")
        # At the laxer level "truncated", the missing rows of a TIFF would come out black.
        return load(source, access="sequential", fail_on="error", **options)

    def field(self, name: str) -> int:
        return int(self.image.get(name)) if self.image.get_typeof(name) else 0

    def check_single(self) -> None:
        """A TIFF's further pictures may be previews, which have at most half of its size."""
        others = [{"page": number} for number in range(1, self.field("n-pages"))]
        others += [{"subifd": number} for number in range(self.field("n-subifds"))]

        def is_preview(other: dict[str, int]) -> bool:
            try:
                small, image = self.open(**other), self.image
            except pyvips.Error:
                return False
            return bool(2 * small.width <= image.width + 1 and 2 * small.height <= image.height + 1)

        if self.format == "tiff" and not all(map(is_preview, others)):
            raise ValueError(
                "it holds several pictures, as a stack does, or a raw file that starts with a "
                "thumbnail; export one full picture"
            )
        if is_animated_png(self.path) if self.format == "png" else others and self.format != "tiff":
            raise ValueError("it holds several pictures, as an animation does; export one")

    def flattened(self, stored: Any, grey: bool) -> Any:
        """One plane or three, without transparency."""
        white, colours = self.white, self.colours
        image = stored[:colours]
        if colours == 4:
            image = (white - image[:3]) * (white - image[3]) / white
        if stored.bands > colours:
            if self.format == "tiff" and self.open()[colours].min() < white:
                raise ValueError(
                    "its last plane may be transparency or data, such as infrared; use a PNG or a "
                    ".npy file"
                )
            image = white - (white - image) * stored[colours] / white
        return image.recomb([list(LUMA)]) if grey and colours > 1 else image

    def pixels(self, grey: bool, size: tuple[int, ...]) -> NDArray[Any]:
        """(height, width, planes) from 0 to `white`. A large file is shrunk as it is decoded."""
        with explaining(UNDECODABLE):
            # A JPEG can be decoded at a fraction of its size. The margin leaves enough to filter.
            ratio = min(whole // wanted for whole, wanted in zip(self.size, size, strict=True))
            shrink = max(n for n in (1, 2, 4, 8) if n == 1 or JPEG_MARGIN * n <= ratio)
            stored = self.open(shrink=shrink) if self.format == "jpeg" else self.image
            image = self.flattened(stored, grey)
            if size != self.size:
                image = stretched(image, *(size[::-1] if self.is_sideways else size))
            if self.field("orientation") > 1:
                image = image.copy_memory().autorot()
            pixels: NDArray[Any] = image.numpy()
        if "premature end" in complaints():  # libjpeg only warns if a marker follows the cut.
            raise ValueError("it is damaged or cut off (its last rows are missing)")
        return pixels.reshape(*size, -1)


def stretched(image: Any, height: int, width: int) -> Any:
    """Bilinear, with antialiasing. `resize` would shift by half a pixel an axis that grows."""
    across, down = width / image.width, height / image.height
    image = image.cast("float").resize(min(across, 1), vscale=min(down, 1), kernel="linear", gap=16)
    if max(across, down) <= 1:
        return image
    centres = {"idx": 0.5, "idy": 0.5, "odx": -0.5, "ody": -0.5}
    matrix = [max(across, 1), 0, 0, max(down, 1)]
    return image.affine(matrix, oarea=[0, 0, width, height], extend="copy", **centres)


def write(pixels: NDArray[Any], format: str, file: BinaryIO) -> None:
    """Encodes (height, width, planes) bytes, without holding the whole file in memory."""
    failures: list[OSError] = []

    def on_write(chunk: bytes) -> int:
        try:
            return file.write(chunk)
        except OSError as error:  # It could not pass through the C library.
            failures.append(error)
            return -1

    height, width, planes = pixels.shape
    image = pyvips.Image.new_from_memory(pixels.data.cast("B"), width, height, planes, "uchar")
    target = pyvips.TargetCustom()
    target.on_write(on_write)
    try:
        with explaining(f"cannot write {height}x{width} pixels as {format}"):
            image.write_to_target(target, SAVERS[format])
    finally:
        if failures:
            raise failures[0]
