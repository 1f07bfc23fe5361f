"""Decides before a run whether it fits in memory whole, in tiles, or not at all."""

import math
import tracemalloc
from collections.abc import Iterable

import numpy as np

from ..graph.passes import PASSES, optimise
from ..graph.program import Program
from ..graph.tiles import Tiling
from ..graph.values import Graph, Value
from ..graph.views import Shape
from . import common, limits
from .networks import Network

SIDES = 2048, 1024, 512, 256, 128, 64, 32
# A run that would need more than this beyond its input and output is tiled even if it fits, unless
# the halos would multiply its work by more than `MOST_OVERLAP`.
MOST_WORKING = 1 << 30
MOST_OVERLAP = 1.5
USABLE = 0.85  # The share of the available memory to plan with. Threads and codecs need the rest.
TRIAL_SIDE = 256  # The least that a U-Net of eight levels takes.


class Shortage(ValueError):
    """`share` is the fraction of the input's elements that would fit."""

    def __init__(self, needed: float, room: float, obstacle: str) -> None:
        message = f"it needs {amount(needed / USABLE)} of memory, and has {amount(room / USABLE)}"
        super().__init__(message + f" ({obstacle})" * bool(obstacle))
        self.share = room / needed


def amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def usable_memory() -> float:
    return USABLE * limits.available_memory()


def bytes_of(values: Iterable[Value]) -> int:
    return sum(value.size * value.dtype.itemsize for value in values)


def all_bytes(graph: Graph) -> int:
    return bytes_of([*graph.inputs, *graph.nodes()])


def whole_bytes(graph: Graph, writes_pictures: bool) -> int:
    """What stays whole, however small the tiles are.

    Decoded pixels are no larger than the input, and are freed before the outputs are made. A
    picture that is written has a byte for each element.
    """
    inputs, outputs = bytes_of(graph.inputs), bytes_of(graph.outputs)
    return inputs + max(inputs, outputs + writes_pictures * sum(y.size for y in graph.outputs))


def tile_side(graph: Graph, writes_pictures: bool) -> int | None:
    """The side of the tiles to run in, or None to run whole."""
    fixed = whole_bytes(graph, writes_pictures)
    if 4 * (fixed + all_bytes(graph)) <= min(usable_memory(), MOST_WORKING):
        return None  # This spares a small run the compiling.
    program = Program(optimise(graph, PASSES))
    room = usable_memory()  # The program's packed weights have been taken from it.
    least, best, obstacle = program.arena_size, None, ""
    for side in SIDES:
        if least <= min(room - fixed, MOST_WORKING):
            break
        try:
            tiling = Tiling(graph, side)
        except ValueError as error:
            obstacle = str(error)
            break
        if not tiling.counts:
            continue
        tile = tiling.middle().graph
        work = math.prod(tiling.counts) * all_bytes(tile) / all_bytes(graph)
        if fixed + least <= room and work > MOST_OVERLAP:
            break
        arena = Program(optimise(tile, PASSES)).arena_size
        if (working := arena + bytes_of([*tile.inputs, *tile.outputs])) < least:
            least, best = working, side
    if fixed + least > room:
        raise Shortage(fixed + least, room, obstacle)
    return best


def peak_of(net: Network, shape: Shape) -> int:
    """The most memory that a run on zeros allocates, once its weights are packed."""
    net.forward(np.zeros(shape, net.dtype))
    net.release_memory()
    tracemalloc.start()
    try:
        net.forward(np.zeros(shape, net.dtype))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        net.release_memory()


def check_by_trial(net: Network, shape: Shape, obstacle: str) -> None:
    """For a network that has no plan, this extrapolates from two small pictures."""
    *_, down, across = None, None, *net.free_axes(shape)
    if down is None or across is None or shape[down] * shape[across] < 16 * TRIAL_SIDE**2:
        return
    small, large = (
        tuple({down: TRIAL_SIDE, across: width}.get(axis, n) for axis, n in enumerate(shape))
        for width in (TRIAL_SIDE, 2 * TRIAL_SIDE)
    )
    try:
        first, second = peak_of(net, small), peak_of(net, large)
    except common.REFUSALS:  # It does not take these sizes, and the real run will tell the rest.
        return
    needed = first + (second - first) * (math.prod(shape) / math.prod(small) - 1)
    if needed > (room := usable_memory()):
        raise Shortage(needed, room, obstacle)
