"""Runs a saved network on images or .npy files, and prints the top classes or writes the outputs.

Pixels start from 0 to 1, and the network gets (pixel * scale - mean) / std. A PNG output is
converted back the same way. A .npy input keeps its shape, so include any batch axis.
"""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._atomic import replacing
from . import common

if TYPE_CHECKING:
    from ..nn import Module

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
    add("--top", type=int, default=5, metavar="K", help="how many classes to print (default: 5)")
    add("--labels", type=Path, metavar="FILE", help="the classes' names, one on each line")
    add("-o", "--output", type=Path, metavar="PATH", help="a .npy or .png file, or a folder")
    add("--format", choices=FORMATS, help="what to write into a folder (default: npy)")


def read_labels(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    return [line.strip() for line in text.rstrip().splitlines()]


def first_planes(net: "Module") -> int | None:
    """How many planes the first layer that cares expects."""
    for layer in net.listModules():
        if layer.weight is not None or {"running_mean", "nInputPlane"} & {*layer.fields}:
            return getattr(layer, "nInputPlane", None) or len(getattr(layer, "running_mean", ()))
    return None


def unflattened(net: "Module") -> "Module":
    """Without a last View that turns each picture into a row, as waifu2x's networks have."""
    from .. import nn

    if type(net) is nn.Sequential and net.modules:
        last = net.modules.pop()
        if not (isinstance(last, nn.View) and len(last.size) == 1):
            net.add(unflattened(last))
    return net


class Job:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        if options.top < 1:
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
        if self.to_file and len(options.inputs) > 1:
            raise ValueError("with several inputs, --output must be a folder")
        self.labels = read_labels(options.labels) if options.labels else None
        self.net = common.load(options)
        if self.format == "png":
            self.net = unflattened(self.net)
        self.runner = self.net.training() if options.training else self.net.freeze()
        self.grey = options.grey or first_planes(self.net) == 1
        self.dtype = self.net._dtype()
        # Files that must not be written, and why.
        self.taken = {path.resolve(): "an input" for path in [*options.inputs, Path(options.model)]}
        if output and not self.to_file:
            output.mkdir(parents=True, exist_ok=True)

    def per_plane(self, name: str, array: Array) -> Any:
        values = getattr(self.options, name)
        if len(values) == 1:
            return values[0]
        if array.ndim < 3 or array.shape[-3] != len(values):
            raise ValueError(f"--{name} has {len(values)} values for {common.outline(array)}")
        return np.reshape(values, (-1, 1, 1))

    def reordered(self, array: Array) -> Array:
        is_colour = array.ndim >= 3 and array.shape[-3] == 3
        return array[..., ::-1, :, :] if self.options.bgr and is_colour else array

    def read(self, path: Path) -> Array:
        with open(path, "rb") as file:
            is_array = file.read(6) == b"\x93NUMPY"
        if is_array:
            try:
                array = np.load(path, mmap_mode="r")  # Mapping checks the shape against the file.
            except (SyntaxError, TokenError):
                raise ValueError("its header is corrupt") from None
            if array.dtype.kind not in "biuf":
                raise ValueError(f"it holds {array.dtype}, expected real numbers")
            if (size := self.options.size) and array.shape[-2:] != (size[0], size[-1]):
                raise ValueError(f"it is {common.outline(array)}, and --size resizes only images")
        else:
            from . import images

            array = images.read(path, self.grey, self.options.size)[None]
        scale, mean, std = (self.per_plane(name, array) for name in ("scale", "mean", "std"))
        array = self.reordered(array).astype(np.float64)
        return np.ascontiguousarray((array * scale - mean) / std, self.dtype)

    def write(self, output: Array, path: Path) -> None:
        if self.format == "npy":
            with replacing(path) as file:
                np.save(file, output)
            return
        from . import images

        planes = output[0] if output.ndim == 4 and len(output) == 1 else np.array(output, ndmin=3)
        is_row = output.ndim < 3 and planes.shape[1] == 1
        if is_row or planes.ndim != 3 or len(planes) not in (1, 3):
            raise ValueError(f"the output is {common.outline(output)}, not one image; write .npy")
        scale, mean, std = (self.per_plane(name, planes) for name in ("scale", "mean", "std"))
        images.write(self.reordered((planes * std + mean) / scale), path)

    def classes(self, output: Array) -> list[str]:
        """A line for each sample."""
        if output.ndim > 2 and set(output.shape[-2:]) == {1}:
            output = output[..., 0, 0]
        if output.ndim > 2:
            raise ValueError(f"the output is {common.outline(output)}, not classes; use --output")
        rows = np.atleast_2d(output)
        names = range(rows.shape[1]) if self.labels is None else self.labels
        if len(names) != rows.shape[1]:
            raise ValueError(f"there are {len(names)} labels for {rows.shape[1]} classes")
        tops = np.argsort(-rows, stable=True)[:, : self.options.top]
        return [
            ", ".join(f"{names[i]} ({row[i]:.4g})" for i in top)
            for row, top in zip(rows, tops, strict=True)
        ]

    def forward(self, input: Array) -> Any:
        try:
            return self.runner.forward(input)
        except common.REFUSALS:
            self.net.forward(input)  # Its error numbers the layers as `show` does.
            raise

    def process(self, path: Path) -> None:
        from ..nn._values import leaves

        outputs = leaves(self.forward(self.read(path)))
        for position, output in enumerate(outputs):
            part = f".{position}" if len(outputs) > 1 else ""
            if (target := self.options.output) is None:
                lines = self.classes(output)
                for sample, line in enumerate(lines):
                    print(f"{path}{part}{f'[{sample}]' * (len(lines) > 1)}: {line}", flush=True)
                continue
            if self.to_file:
                target = target.with_stem(target.stem + part)
            else:
                target /= f"{path.stem}{part}.{self.format}"
            if reason := self.taken.get(target.resolve()):
                raise ValueError(f"its output would replace {target}, which is {reason}")
            self.write(output, target)
            self.taken[target.resolve()] = f"the output for {path}"
            print(f"{path}: wrote {target}", flush=True)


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
