"""Runs a saved network on images or .npy files, and prints the top classes or writes the outputs.

Pixels start from 0 to 1, and the network gets (pixel * scale - mean) / std. A picture that is
written is converted back the same way. A .npy input keeps its shape, so include any batch axis.
"""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from . import common


def numbers(text: str) -> list[float]:
    values = [float(part) for part in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"{text!r} is not finite")
    return values


def add_options(parser: ArgumentParser) -> None:
    common.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="an image, a .npy file or a folder")
    add("--size", type=common.shape, metavar="HxW", help="stretch images to this; 96 means 96x96")
    add("--max-size", type=int, metavar="N", help="shrink images whose longer side is over this")
    add(
        "--tile", type=int, metavar="N", help="run in tiles of this side (default: as memory needs)"
    )
    add("--scale", type=numbers, default=[1], help="255 for networks that take 0 to 255")
    add("--mean", type=numbers, default=[0], help="one number, or one for each plane: 0.5,0.4,0.4")
    add("--std", type=numbers, default=[1], help="likewise, in the network's order of planes")
    add("--bgr", action="store_true", help="the network takes blue first")
    add("--grey", action="store_true", help="give images one plane (default: as the network needs)")
    add("--training", action="store_true", help="batch statistics and dropout, as pix2pix needs")
    add("--layer", action="append", metavar="NAME", help="a layer or an ONNX value to output")
    add("--top", type=int, metavar="K", help="how many classes to print (default: 5)")
    add("--labels", type=Path, metavar="FILE", help="the classes' names, one on each line")
    add("--label-map", action="store_true", help="colour each pixel by its best class")
    add("-o", "--output", type=Path, metavar="PATH", help="a .npy, .png or .jpg file, or a folder")
    add("--format", choices=("npy", "png", "jpg", "jpeg"), help="for a folder (default: npy)")


def check(options: Namespace) -> None:
    for name in "top", "tile", "max_size":
        if (value := getattr(options, name)) is not None and value < 1:
            raise ValueError(f"--{name.replace('_', '-')} must be at least 1")
    if options.size and len(options.size) > 2:
        raise ValueError("--size takes a height and a width")
    if options.size and options.max_size:
        raise ValueError("give --size or --max-size, not both")
    if options.training and (options.tile or options.layer):
        raise ValueError("--tile and --layer do not apply with --training")


def run(options: Namespace) -> None:
    from .inputs import files_of
    from .job import Job

    check(options)
    paths = list(files_of(options.inputs))
    job, count, failed = Job(options, paths), len(paths), 0
    for position, path in enumerate(paths, 1):
        if count > 1:
            print(f"[{position}/{count}] {path}", file=sys.stderr, flush=True)
        try:
            job.process(path)
        except BrokenPipeError:
            raise
        except (*common.REFUSALS, OSError, MemoryError) as error:
            message = f"{path}: {common.explained(error).removeprefix(f'{path}: ')}"
            if isinstance(error, MemoryError):
                message = f"{path}: memory ran out; try --max-size or --tile. {error}".rstrip()
            if count == 1:
                raise ValueError(message) from None
            failed += 1
            print(f"thnn-cy: {message}", file=sys.stderr, flush=True)
    if failed:
        raise ValueError(f"{failed} of {count} files failed")
