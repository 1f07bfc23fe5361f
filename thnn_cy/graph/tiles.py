"""Runs a graph on a large image or volume a tile at a time, with the answer of the whole.

Each tile has a graph of its own, in which a node computes only what the tile's outputs need of it.
So the overlap is exactly the receptive field, and the image's size need not suit any stride.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .cropping import Crop, Stretch, crop
from .operators.convolution import Convolution, TransposedConvolution
from .operators.pooling import Pool
from .operators.rearranging import Slice
from .passes import Pass, optimise
from .program import Arenas, Program
from .values import Graph, Value, placeholder, replaced
from .views import Array

Index = tuple[slice, ...]
Progress = Callable[[int, int], object]  # It is told how many tiles are done, and of how many.


class Course(NamedTuple):
    """Where one axis of the inputs goes in a graph."""

    axes: dict[Value, int]  # The axis that it has become, in each value that depends on it.
    obstacle: Value | None  # The first node that needs all of it at once.

    @property
    def is_spatial(self) -> bool:
        sliding = Convolution, TransposedConvolution, Pool
        return any(isinstance(value.operator, sliding) for value in self.axes)


def cropped(node: Value, axis: int, wanted: range) -> Crop | None:
    assert node.operator
    return crop(node.operator, node, axis, wanted)


def successor(node: Value, axes: dict[Value, int]) -> int | None:
    """The axis of the result that runs along the given axes of all its inputs."""
    for axis, length in enumerate(node.shape):
        found = cropped(node, axis, range(length)) if length > 1 else None
        if found and all(
            x not in axes or (read is not None and read.axis == axes[x])
            for x, read in zip(node.inputs, found.reads, strict=True)
        ):
            return axis
    return None


def follow(graph: Graph, image: Value, axis: int) -> Course:
    """Other inputs share the image's axis if they have its rank and that length."""
    alike = [x for x in graph.inputs if x.ndim == image.ndim and x.shape[axis] == image.shape[axis]]
    axes = dict.fromkeys(alike, axis)
    for node in graph.nodes():
        if any(x in axes for x in node.inputs):
            if (found := successor(node, axes)) is None:
                return Course(axes, node)
            axes[node] = found
    return Course(axes, None)


def part_of(value: Value, held: range, wanted: Stretch) -> Value:
    """`value` holds the stretch `held` of some larger value."""
    if wanted.indices == held:
        return value
    start = wanted.indices.start - held.start
    return Slice(wanted.axis, range(start, start + len(wanted.indices)))(value)


class Tile(NamedTuple):
    graph: Graph
    reads: list[Index]  # What it takes of each of the whole graph's inputs.
    writes: list[tuple[int, Index]]  # Each output's number in the whole graph, and its place there.
    courses: list[dict[Value, int]]  # The axes that have still to be cut.


def plan_crops(
    graph: Graph, axes: dict[Value, int], outputs: Sequence[tuple[Value, range]]
) -> tuple[dict[Value, Crop], dict[Value, range]]:
    """Goes backwards from the outputs. A value must hold all that any of its readers needs."""
    crops: dict[Value, Crop] = {}
    needed: dict[Value, range] = {}

    def require(value: Value, indices: range) -> None:
        if value in axes and indices:
            other = needed.get(value, indices)
            needed[value] = range(min(indices.start, other.start), max(indices.stop, other.stop))

    for output, indices in outputs:
        require(output, indices)
    for node in reversed(graph.nodes()):
        if node in needed:
            found = cropped(node, axes[node], needed[node])
            assert found
            crops[node], needed[node] = found, found.made
            for x, read in zip(node.inputs, found.reads, strict=True):
                if read:
                    require(x, read.indices)
    return crops, needed


def narrowed(index: Index, axis: int, indices: range) -> Index:
    return replaced(index, axis, slice(indices.start, indices.stop))


def cut(tile: Tile, number: int, count: int) -> Tile:
    """One of `count` even parts of a tile, along the first axis that has still to be cut."""
    graph, (axes, *later) = tile.graph, tile.courses

    def share(output: Value) -> range:
        """The first part computes an output that does not depend on the axis."""
        length = output.shape[axes[output]] if output in axes else 1
        return range(-(-length * number // count), -(-length * (number + 1) // count))

    shares = [(output, share(output)) for output in graph.outputs]
    crops, held = plan_crops(graph, axes, shares)
    new: dict[Value, Value] = {}

    def taken(value: Value, stretch: Stretch | None) -> Value:
        if stretch is None:
            return value
        whole = range(value.shape[stretch.axis])
        return part_of(new.get(value, value), held.get(value, whole), stretch)

    reads = list(tile.reads)
    for i, x in enumerate(graph.inputs):
        if x in held:
            new[x] = placeholder(replaced(x.shape, axes[x], len(held[x])), x.dtype)
            reads[i] = narrowed(reads[i], axes[x], held[x])
    for node, found in reversed(crops.items()):
        inputs = zip(node.inputs, found.reads, strict=True)
        new[node] = found.operator(*[taken(x, r) for x, r in inputs if r is None or r.indices])
        new[node].label = node.label
    outputs, writes = [], []
    for (output, indices), (position, index) in zip(shares, tile.writes, strict=True):
        if indices:
            stretch = Stretch(axes[output], indices) if output in axes else None
            outputs.append(taken(output, stretch))
            writes.append((position, narrowed(index, *stretch) if stretch else index))
    graph = Graph(tuple(new.get(x, x) for x in graph.inputs), tuple(outputs))
    return Tile(graph, reads, writes, [carried(graph, course, new) for course in later])


def carried(graph: Graph, axes: dict[Value, int], new: dict[Value, Value]) -> dict[Value, int]:
    """The course of an axis through a cropped graph, whose added slices keep their axes."""
    axes = axes | {new[value]: axis for value, axis in axes.items() if value in new}
    for node in graph.nodes():
        if node not in axes and isinstance(node.operator, Slice) and node.inputs[0] in axes:
            axes[node] = axes[node.inputs[0]]
    return axes


class Tiling:
    """Cuts each spatial axis of the largest input into even parts of at most `side` elements."""

    def __init__(self, graph: Graph, side: int) -> None:
        self.graph = graph
        image = max(graph.inputs, key=lambda x: x.size, default=placeholder((), float))
        courses = {i: follow(graph, image, i) for i, n in enumerate(image.shape) if n > 1}
        spatial = [i for i, course in courses.items() if course.is_spatial] or [*courses][-2:]
        long = [i for i in spatial if image.shape[i] > side and image.size]
        for axis in long:
            if node := courses[axis].obstacle:
                assert node.operator
                raise ValueError(
                    f"{node.label}: cannot run in tiles, since its {node.operator.name} needs the "
                    f"whole of the input's axis {axis}"
                )
        self.courses = [courses[axis].axes for axis in long]
        self.counts = [-(-image.shape[axis] // side) for axis in long]

    def whole(self) -> Tile:
        reads = [(slice(None),) * x.ndim for x in self.graph.inputs]
        writes = [(i, (slice(None),) * y.ndim) for i, y in enumerate(self.graph.outputs)]
        return Tile(self.graph, reads, writes, self.courses)

    def middle(self) -> Tile:
        """The tile with the most halo, which therefore needs the most memory."""
        tile = self.whole()
        for count in self.counts:
            tile = cut(tile, (count - 1) // 2, count)
        return tile

    def tiles(self) -> Iterator[Tile]:
        def parts(tile: Tile, counts: list[int]) -> Iterator[Tile]:
            if not counts:
                yield tile
            for number in range(counts[0] if counts else 0):
                yield from parts(cut(tile, number, counts[0]), counts[1:])

        return parts(self.whole(), self.counts)

    def run(
        self,
        inputs: Sequence[Array],
        passes: Sequence[Pass],
        arenas: Arenas,
        progress: Progress | None = None,
    ) -> list[Array]:
        outputs = [np.empty(y.shape, y.dtype) for y in self.graph.outputs]
        for done, tile in enumerate(self.tiles(), 1):
            # The previous program lives until this one is made, and so lends it its packed weights.
            program = Program(optimise(tile.graph, passes))
            parts = [np.asarray(x[at], order="C") for x, at in zip(inputs, tile.reads, strict=True)]
            for (number, at), part in zip(tile.writes, program.run(parts, arenas), strict=True):
                outputs[number][at] = part
            if progress:
                progress(done, math.prod(self.counts))
        return outputs
