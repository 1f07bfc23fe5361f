"""Prints a network's outputs as classes, or writes them as arrays, pictures or label maps."""

import math
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._atomic import replacing
from ..graph.views import Array, Shape
from . import common, labels
from .inputs import SUFFIXES
from .networks import PLANE_COUNTS
from .normalization import Normalization

FORMATS = {"npy": "npy", "png": "png", "jpg": "jpg", "jpeg": "jpg"}
# An output with one of these endings is surely not meant as a folder.
OTHER_FORMATS = SUFFIXES - {*FORMATS} | {"npz", "txt", "csv", "json", "t7", "onnx"}


def identity(path: Path) -> object:
    """What is equal for all names of one file, be they links or differ only in case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def planes_of(output: Array, size: Shape, channels_last: bool) -> Array:
    """One picture as (planes, height, width). `size` and `channels_last` describe the input.

    An output of the input's size has its layout too. Any other has its planes at the end that has
    one or three, or else at the end that leaves the input's proportions.
    """
    planes = (
        output[0] if output.ndim == 4 and len(output) == 1 else np.array(output, ndmin=3, copy=None)
    )
    if planes.ndim == 3 and planes.size:
        proportions = size[0] / size[-1] if size else 1

        def misfit(layout: Array) -> tuple[bool, float]:
            count, height, width = layout.shape
            if count in PLANE_COUNTS:
                return False, 0
            return True, abs(math.log(height / width / proportions))

        first, last = planes, np.moveaxis(planes, -1, 0)
        own, other = (last, first) if channels_last else (first, last)
        best = own if own.shape[1:] == size else min(own, other, key=misfit)
        # A single row or column is a list of scores, unless the input was one too.
        if 1 not in best.shape[1:] or (output.ndim > 2 and best.shape[1:] == size):
            return best
    raise ValueError(f"the output is {common.outline(output)}, not one image; write .npy")


class Destination:
    """Where the results go, and in what form."""

    def __init__(self, options: Namespace, inputs: Sequence[Path]) -> None:
        self.options, output = options, options.output
        suffix = common.suffix(output) if output and not output.is_dir() else ""
        self.to_file = suffix in FORMATS
        asked = FORMATS.get(options.format)
        self.format = FORMATS.get(suffix) or asked or "npy"
        self.writes_pictures = self.format != "npy"
        if suffix in OTHER_FORMATS or (asked or self.format) != self.format:
            raise ValueError(f"cannot write {output} as {options.format or 'npy, png or jpg'}")
        if options.format and not output:
            raise ValueError("--format needs --output")
        if options.label_map and not self.writes_pictures:
            raise ValueError("--label-map needs a picture as --output, or --format png")
        if output and not self.writes_pictures and (options.top or options.labels):
            raise ValueError(
                "--top and --labels are for classes and label maps, not for .npy files"
            )
        if output and not self.to_file and output.exists() and not output.is_dir():
            raise ValueError(f"{output} is neither a folder nor a .npy, .png or .jpg file")
        if self.to_file and not output.parent.is_dir():
            raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
        if self.to_file and len(inputs) > 1:
            raise ValueError("with several inputs, --output must be a folder")
        self.labels = labels.read_labels(options.labels) if options.labels else None
        self.top, self.normalization = options.top or 5, Normalization(options)
        # Files that must not be written, and why.
        self.taken = {identity(path): "an input" for path in [*inputs, Path(options.model)]}

    def target(self, path: Path, part: str) -> Path:
        output: Path = self.options.output
        if self.to_file:
            target = output.with_stem(output.stem + part)
        else:
            target = output / f"{path.stem}{part}.{self.format}"
        if reason := self.taken.get(identity(target)):
            raise ValueError(f"its output would replace {target}, which is {reason}")
        return target

    def picture(self, planes: Array) -> tuple[Array, str]:
        """The pixels, and a remark on what they show."""
        if np.isnan(planes.min()):
            raise ValueError("the output holds NaN, which a picture cannot; write .npy")
        has_numbers = len(planes) == 1 and planes.dtype.kind in "iu" and planes.itemsize > 1
        has_scores = len(planes) not in PLANE_COUNTS
        if has_scores and self.options.layer and not self.options.label_map:
            raise ValueError(f"the layer has {len(planes)} planes; write .npy, or give --label-map")
        if self.options.label_map or has_numbers or has_scores:
            return labels.label_map(planes, self.labels, self.top)
        if self.options.top or self.options.labels:
            raise ValueError("--top and --labels are not for a picture; give --label-map")
        return self.normalization.undo(planes), ""

    def write(self, path: Path, outputs: dict[str, Array], size: Shape, last: bool) -> None:
        """Writes nothing until every output is known to suit its name and its format."""
        targets = [self.target(path, part) for part in outputs]
        results = [
            self.picture(planes_of(output, size, last)) if self.writes_pictures else (output, "")
            for output in outputs.values()
        ]
        for target, (array, remark) in zip(targets, results, strict=True):
            with replacing(target) as file:
                if self.writes_pictures:
                    from . import images

                    images.write(array, self.format, file)
                else:
                    np.save(file, array)
            self.taken[identity(target)] = f"the output for {path}"
            print(f"{path}: wrote {target}{remark}", flush=True)

    def take(self, path: Path, arrays: list[Array], size: Shape, channels_last: bool) -> None:
        """`size` and `channels_last` describe the input that came from `path`."""
        outputs = {f".{i}" if len(arrays) > 1 else "": array for i, array in enumerate(arrays)}
        if self.options.output:
            self.write(path, outputs, size, channels_last)
            return
        for part, output in outputs.items():
            lines = labels.best_classes(output, self.labels, self.top)
            for sample, line in enumerate(lines):
                print(f"{path}{part}{f'[{sample}]' * (len(lines) > 1)}: {line}", flush=True)
