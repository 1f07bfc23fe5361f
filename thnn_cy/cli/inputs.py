"""Finds the files that `run` takes, and lays each one out as the network wants it."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ..graph.views import Array, Shape
from . import common
from .networks import Network

RAW_SUFFIXES = {"arw", "cr2", "cr3", "dng", "nef", "nrw", "orf", "pef", "raf", "rw2", "srw"}
# What a folder's inputs end in. A picture in a format that cannot be read is to get an error.
SUFFIXES = {
    *("npy", "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "tif", "tiff", "gif"),
    *("avif", "heic", "heif", "bmp", "pbm", "pgm", "ppm", "pnm", "tga", "jp2", "jxl"),
    *RAW_SUFFIXES,
}


def files_of(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        files = [f for f in visible if common.suffix(f) in SUFFIXES and not f.is_dir()]
        if not files:
            raise ValueError(f"the folder {path} has no images or .npy files")
        if skipped := [file.name for file in sorted({*visible} - {*files})]:
            names = ", ".join(skipped[:5]) + f" and {len(skipped) - 5} more" * (len(skipped) > 5)
            print(f"{path}: skipped {names}", file=sys.stderr, flush=True)
        yield from files


def read_array(path: Path) -> Array:
    try:
        array: np.memmap[Any, Any] = np.load(path, mmap_mode="r")  # This refuses a cut-off file.
    except (SyntaxError, TokenError):
        raise ValueError("its header is corrupt") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}, expected real numbers")
    if not array.size:
        raise ValueError(f"it is {common.outline(array)}, which is empty")
    if array.offset + array.nbytes < path.stat().st_size:
        raise ValueError("more data follows its first array; save each array in its own file")
    return array


def fitted(size: Shape, declared: Sequence[int | None], most: int | None) -> Shape:
    """The lengths that the network declares, and otherwise the picture's own proportions."""
    scales = [fixed / length for fixed, length in zip(declared, size, strict=True) if fixed]
    scale = scales[0] if scales else min((most or max(size)) / max(size), 1)
    size = tuple(f or max(round(n * scale), 1) for f, n in zip(declared, size, strict=True))
    if most and max(size) > most:
        raise ValueError(f"the model needs it as {size[0]}x{size[1]}, which is over --max-size")
    return size


class ImageInput:
    """Its shape is known before its pixels are decoded."""

    def __init__(self, path: Path, net: Network, options: Namespace) -> None:
        if common.suffix(path) in RAW_SUFFIXES:
            raise ValueError("it is a camera's raw file; export the full picture")
        from .images import Picture

        self.picture, self.grey = Picture(path), options.grey or net.planes == 1
        net.check_takes_pictures()
        if net.dtype.kind != "f" and options.scale == options.std == [1]:
            raise ValueError(f"the network takes {net.dtype}, so give --scale 255")
        wanted = (options.size[0], options.size[-1]) if options.size else net.size
        self.size = fitted(self.picture.size, wanted, options.max_size)
        self.white: int | None = self.picture.white
        self.plane_axis = -1 if net.plane_axis == -1 else -3
        planes = 1 if self.grey else 3
        shape = (*self.size, planes) if self.plane_axis == -1 else (planes, *self.size)
        self.shape = (1, *shape) if net.batched else shape

    def values(self) -> Array:
        pixels = self.picture.pixels(self.grey, self.size)
        return np.broadcast_to(np.moveaxis(pixels, -1, self.plane_axis), self.shape)


class ArrayInput:
    white = None

    def __init__(self, path: Path, net: Network, options: Namespace) -> None:
        self.array = array = read_array(path)
        self.shape, self.plane_axis = array.shape, net.plane_axis
        self.size = array.shape[-3:-1] if self.plane_axis == -1 else array.shape[-2:]
        it = f"it is {common.outline(array)}"
        if options.size and self.size != (options.size[0], options.size[-1]):
            raise ValueError(f"{it}, and --size resizes only images")
        if options.max_size and max(self.size, default=0) > options.max_size:
            raise ValueError(f"{it}, and --max-size shrinks only images")
        if options.grey and array.ndim >= -self.plane_axis and array.shape[self.plane_axis] != 1:
            raise ValueError(f"{it}, and --grey converts only images")

    def values(self) -> Array:
        return self.array


Input = ImageInput | ArrayInput


def open_input(path: Path, net: Network, options: Namespace) -> Input:
    if path.is_fifo():  # A second reading would start in the middle, or wait for ever.
        raise ValueError("it is a pipe; save it to a file")
    with open(path, "rb") as file:
        is_array = file.read(6) == b"\x93NUMPY"
    return (ArrayInput if is_array else ImageInput)(path, net, options)
