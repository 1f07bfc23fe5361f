"""Takes one file of `run` through the network: plans, reads, runs and writes."""

import functools
import math
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..graph.tiles import Progress
from ..graph.views import Array, Shape
from . import common, memory, networks, padding
from .common import joined
from .inputs import ImageInput, Input, open_input
from .normalization import Normalization, has_planes
from .outputs import Destination
from .padding import Padding

MOST_TRACED = 32  # Shapes whose graphs are kept, since padding asks for some of them again.


def note(path: Path, text: str) -> None:
    print(f"{path}: {text}", file=sys.stderr, flush=True)


@contextmanager
def tile_counter() -> Iterator[Progress]:
    """Counts the tiles on one line of a terminal, and clears the line afterwards."""
    line = ""

    def show(done: int, count: int) -> None:
        nonlocal line
        if sys.stderr and sys.stderr.isatty():
            line = f"tile {done} of {count}"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


class Plan(NamedTuple):
    """How inputs of one shape run."""

    shape: Shape
    padding: Padding | None
    side: int | None  # Of a tile.


class Job:
    def __init__(self, options: Namespace, paths: Sequence[Path]) -> None:
        self.options, self.normalization = options, Normalization(options)
        self.destination = Destination(options, paths)
        self.net = networks.load(options, self.destination.writes_pictures)
        self.is_traceable = self.net.frozen._runner.is_traceable()
        self.graph_for = functools.lru_cache(MOST_TRACED)(self.net.graph_for)
        self.plan: Plan | None = None  # That of the last file, which often suits the next.
        if options.output and not self.destination.to_file:
            options.output.mkdir(parents=True, exist_ok=True)

    def refusal(self, input: Input, error: Exception) -> ValueError:
        """The network's error, and what to do about it."""
        if isinstance(input, ImageInput):
            size = joined(input.size)
            return ValueError(f"{error}; if the network does not take {size} pixels, give --size")
        return ValueError(str(error))

    def padding_for(self, input: Input) -> Padding | None:
        """None if the network takes the input as it is."""
        try:
            self.graph_for(input.shape)
        except common.REFUSALS as error:
            axes = self.net.free_axes(input.shape)
            shape = padding.padded_shape(self.graph_for, input.shape, axes)
            if not shape:
                raise self.refusal(input, error) from None
            if found := padding.padding_to(shape, self.graph_for, input.shape, axes):
                return found
            problem = "the network does not take its size, and the output cannot be cropped"
            if isinstance(input, ImageInput):
                size = shape[-3:-1] if input.plane_axis == -1 else shape[-2:]
                raise ValueError(f"{problem}; give --size {joined(size)}") from None
            raise ValueError(f"{problem}; pad it to {joined(shape)}") from None
        return None

    def tile_side(self, input: Input, shape: Shape) -> int | None:
        """None means that the input runs whole. Raises if it cannot run in the memory there is."""
        self.net.release_memory()
        try:
            if self.options.training:
                memory.check_by_trial(self.net, shape, "--training cannot run in tiles")
            elif not self.is_traceable:
                memory.check_by_trial(
                    self.net, shape, "only a fully compiled network runs in tiles"
                )
            else:
                return memory.tile_side(self.graph_for(shape), self.destination.writes_pictures)
        except memory.Shortage as shortage:
            if not isinstance(input, ImageInput):
                raise ValueError(f"{shortage}; cut it up, as --max-size is for images") from None
            if self.options.size:
                raise ValueError(f"{shortage}; give a smaller --size") from None
            side = max(int(0.9 * max(input.size) * math.sqrt(shortage.share)), 1)
            raise ValueError(f"{shortage}; try --max-size {side}") from None
        return None

    def plan_for(self, input: Input) -> Plan:
        if not self.plan or self.plan.shape != input.shape:
            self.net.check_shape(input.shape)
            padded = self.padding_for(input) if self.is_traceable else None
            side = self.options.tile or self.tile_side(input, (padded or input).shape)
            self.plan = Plan(input.shape, padded, side)
        return self.plan

    def read(self, input: Input, shape: Shape) -> Array:
        values, axis = input.values(), input.plane_axis
        # A network that colours grey pictures needs --bgr for its output alone.
        if self.options.bgr and not (
            has_planes(values, 3, axis) or self.destination.writes_pictures
        ):
            raise ValueError(f"it is {joined(input.shape)}, and --bgr needs three planes")
        if shape != input.shape:
            widths = [(0, padded - n) for padded, n in zip(shape, input.shape, strict=True)]
            values = np.pad(values, widths, "reflect")
        return self.normalization.apply(values, axis, self.net.dtype, input.white)

    def process(self, path: Path) -> None:
        input = open_input(path, self.net, self.options)
        _, padded, side = self.plan_for(input)
        shape = (padded or input).shape
        if padded:
            note(path, f"padded from {joined(input.shape)} to {joined(shape)}")
        if side and not self.options.tile:
            note(path, f"running in tiles of {side}, to save memory")
        array = self.read(input, shape)
        try:
            with tile_counter() as progress:
                outputs = self.net.forward(array, side, progress)
        except common.REFUSALS as error:
            raise error if self.is_traceable or side else self.refusal(input, error) from None
        advice = "try --grey or --size" if input.white else "give it samples of the network's shape"
        self.net.check_outputs(array, outputs, advice)
        del array
        if padded:
            outputs = [y[crop] for y, crop in zip(outputs, padded.crops, strict=True)]
        self.destination.take(path, outputs, input.size, input.plane_axis == -1)
