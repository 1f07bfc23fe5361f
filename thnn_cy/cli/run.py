"""Runs a saved network on images or .npy files, and prints the top classes or writes the outputs.

Pixels start from 0 to 1, and the network gets (pixel * scale - mean) / std. A PNG output is
converted back the same way. A .npy input keeps its shape, so include any batch axis.
"""

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._atomic import replacing
from . import common, networks

Array = NDArray[Any]
FORMATS = ("npy", "png")
# An output with one of these endings is surely not meant as a folder.
OTHER_FORMATS = ("jpg", "jpeg", "bmp", "gif", "tif", "tiff", "webp", "npz", "txt", "csv", "t7")


def numbers(text: str) -> list[float]:
    values = [float(part) for part in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"{text!r} is not finite")
    return values


def add_options(parser: ArgumentParser) -> None:
    common.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="an image or a .npy file")
    add("--size", type=common.shape, metavar="HxW", help="stretch images to this; 96 means 96x96")
    add("--scale", type=numbers, default=[1], help="255 for networks that take 0 to 255")
    add("--mean", type=numbers, default=[0], help="one number, or one for each plane: 0.5,0.4,0.4")
    add("--std", type=numbers, default=[1], help="likewise, in the network's order of planes")
    add("--bgr", action="store_true", help="the network takes blue first")
    add("--grey", action="store_true", help="give images one plane (default: as the network needs)")
    add("--training", action="store_true", help="batch statistics and dropout, as pix2pix needs")
    add("--top", type=int, metavar="K", help="how many classes to print (default: 5)")
    add("--labels", type=Path, metavar="FILE", help="the classes' names, one on each line")
    add("-o", "--output", type=Path, metavar="PATH", help="a .npy or .png file, or a folder")
    add("--format", choices=FORMATS, help="what to write into a folder (default: npy)")


def read_labels(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    return [line.strip() for line in text.rstrip().splitlines()]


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


def identity(path: Path) -> object:
    """What is equal for all names of one file, be they links or differ only in case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def has_planes(array: Array, count: int, axis: int) -> bool:
    return array.ndim >= -axis and array.shape[axis] == count


def converted(array: Array, dtype: np.dtype[Any], rounds: bool) -> Array:
    """Refuses values that a dtype of integers cannot hold."""
    array = np.rint(array) if rounds and dtype.kind != "f" else array
    with np.errstate(invalid="ignore"):
        result = np.asarray(array, dtype, order="C")
    if dtype.kind != "f" and not np.array_equal(result, array):
        raise ValueError(f"it has values that {dtype} cannot hold")
    return result


class Job:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        if options.top is not None and options.top < 1:
            raise ValueError("--top must be at least 1")
        if options.size and len(options.size) > 2:
            raise ValueError("--size takes a height and a width")
        if 0 in options.std + options.scale:
            raise ValueError("--scale and --std cannot be 0")
        output = options.output
        suffix = output.suffix[1:].lower() if output and not output.is_dir() else ""
        self.to_file = suffix in FORMATS
        self.format = suffix if self.to_file else options.format or "npy"
        if suffix in OTHER_FORMATS or (options.format or self.format) != self.format:
            raise ValueError(f"cannot write {output} as {options.format or 'npy or png'}")
        if options.format and not output:
            raise ValueError("--format needs --output")
        if output and (options.top or options.labels):
            raise ValueError("--top and --labels are for printed classes, not for --output")
        if output and not self.to_file and output.exists() and not output.is_dir():
            raise ValueError(f"{output} is neither a folder nor a .npy or .png file")
        if self.to_file and len(options.inputs) > 1:
            raise ValueError("with several inputs, --output must be a folder")
        self.labels = read_labels(options.labels) if options.labels else None
        self.net = networks.load(options, self.format == "png")
        self.grey = options.grey or self.net.planes == 1
        self.channels_last = self.net.plane_axis == -1
        # Files that must not be written, and why.
        self.taken = {identity(path): "an input" for path in [*options.inputs, Path(options.model)]}
        if output and not self.to_file:
            output.mkdir(parents=True, exist_ok=True)

    def normalization(self, array: Array, axis: int) -> Iterator[Any]:
        """The scale, the mean and the std, shaped to broadcast over the planes on `axis`."""
        for name in "scale", "mean", "std":
            values = getattr(self.options, name)
            if len(values) == 1:
                yield values[0]
            elif has_planes(array, len(values), axis):
                yield np.expand_dims(values, tuple(range(1, -axis)))
            else:
                raise ValueError(f"--{name} has {len(values)} values for {common.outline(array)}")

    def reordered(self, array: Array, axis: int) -> Array:
        return np.flip(array, axis) if self.options.bgr and has_planes(array, 3, axis) else array

    def read(self, path: Path) -> tuple[Array, bool]:
        """The network's input, and whether it came from an image."""
        if path.is_fifo():  # A second reading would start in the middle, or wait for ever.
            raise ValueError("it is a pipe; save it to a file")
        with open(path, "rb") as file:
            is_image = file.read(6) != b"\x93NUMPY"
        if is_image:
            from . import images

            if self.net.dtype.kind != "f" and self.options.scale == self.options.std == [1]:
                raise ValueError(f"the network takes {self.net.dtype}, so give --scale 255")
            array, axis = images.read(path, self.grey, self.options.size or self.net.size), -3
            if self.channels_last:
                array, axis = np.moveaxis(array, 0, -1), -1
            array = array[None] if self.net.batched else array
        else:
            array, axis = read_array(path), self.net.plane_axis
            picture = array.shape[-3:-1] if self.channels_last else array.shape[-2:]
            if (size := self.options.size) and picture != (size[0], size[-1]):
                raise ValueError(f"it is {common.outline(array)}, and --size resizes only images")
            if self.options.grey and array.ndim >= -axis and array.shape[axis] != 1:
                raise ValueError(f"it is {common.outline(array)}, and --grey converts only images")
        # A network that colours grey pictures needs --bgr for its output alone.
        if self.options.bgr and not has_planes(array, 3, axis) and self.format != "png":
            raise ValueError(f"it is {common.outline(array)}, and --bgr needs three planes")
        scale, mean, std = self.normalization(array, axis)
        array = self.reordered(array, axis).astype(np.float64)
        try:
            with np.errstate(over="raise"):
                return converted((array * scale - mean) / std, self.net.dtype, is_image), is_image
        except FloatingPointError:
            raise ValueError(f"its values are too large for {self.net.dtype}") from None

    def as_png(self, output: Array) -> bytes:
        from . import images

        planes = output[0] if output.ndim == 4 and len(output) == 1 else np.array(output, ndmin=3)
        if self.channels_last and planes.ndim == 3 and planes.shape[-1] in networks.PLANE_COUNTS:
            planes = np.moveaxis(planes, -1, 0)
        is_row = output.ndim < 3 and planes.shape[1] == 1
        if is_row or planes.ndim != 3 or len(planes) not in (1, 3):
            raise ValueError(f"the output is {common.outline(output)}, not one image; write .npy")
        scale, mean, std = self.normalization(planes, -3)
        return images.as_png(self.reordered((planes * std + mean) / scale, -3))

    def classes(self, output: Array) -> list[str]:
        """A line for each sample."""
        if output.ndim > 2 and set(output.shape[-2:]) == {1}:
            output = output[..., 0, 0]
        if output.ndim > 2:
            raise ValueError(f"the output is {common.outline(output)}, not classes; use --output")
        rows = np.atleast_2d(output).astype(np.float64)
        names = range(rows.shape[1]) if self.labels is None else self.labels
        if len(names) != rows.shape[1]:
            raise ValueError(f"there are {len(names)} labels for {rows.shape[1]} classes")
        tops = np.argsort(-rows, stable=True)[:, : self.options.top or 5]
        return [
            ", ".join(f"{names[i]} ({row[i]:.4g})" for i in top)
            for row, top in zip(rows, tops, strict=True)
        ]

    def target(self, path: Path, part: str) -> Path:
        output: Path = self.options.output
        if self.to_file:
            target = output.with_stem(output.stem + part)
        else:
            target = output / f"{path.stem}{part}.{self.format}"
        if reason := self.taken.get(identity(target)):
            raise ValueError(f"its output would replace {target}, which is {reason}")
        return target

    def write(self, path: Path, outputs: dict[str, Array]) -> None:
        """Writes nothing until every output is known to suit its name and its format."""
        targets = {part: self.target(path, part) for part in outputs}
        pngs = {part: self.as_png(outputs[part]) for part in outputs if self.format == "png"}
        for part, target in targets.items():
            with replacing(target) as file:
                if pngs:
                    file.write(pngs[part])
                else:
                    np.save(file, outputs[part])
            self.taken[identity(target)] = f"the output for {path}"
            print(f"{path}: wrote {target}", flush=True)

    def process(self, path: Path) -> None:
        arrays = self.net.forward(*self.read(path))
        outputs = {f".{i}" if len(arrays) > 1 else "": array for i, array in enumerate(arrays)}
        if self.options.output:
            self.write(path, outputs)
            return
        for part, output in outputs.items():
            lines = self.classes(output)
            for sample, line in enumerate(lines):
                print(f"{path}{part}{f'[{sample}]' * (len(lines) > 1)}: {line}", flush=True)


def run(options: Namespace) -> None:
    job = Job(options)
    count, failed = len(options.inputs), 0
    for position, path in enumerate(options.inputs, 1):
        if count > 1:
            print(f"[{position}/{count}] {path}", file=sys.stderr, flush=True)
        try:
            job.process(path)
        except BrokenPipeError:
            raise
        except (*common.REFUSALS, OSError, MemoryError) as error:
            if count == 1:
                raise ValueError(f"{path}: {error}") from None
            failed += 1
            print(f"thnn-cy: {path}: {error}", file=sys.stderr, flush=True)
    if failed:
        raise ValueError(f"{failed} of {count} files failed")
