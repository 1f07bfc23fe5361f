"""Pads an input to the multiple that a network needs, and crops the outputs to match.

A U-Net halves a picture several times, and an odd size then no longer matches its skip connections.
Tracing gives every shape without running anything, so the multiple is found by trial.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph.values import Graph
from ..graph.views import Shape
from . import common

MULTIPLES = sorted(odd << power for odd in (1, 3) for power in range(10))[1:]
PERIOD = MULTIPLES[-1]  # All the others divide it.

Tracer = Callable[[Shape], Graph]


class Padding(NamedTuple):
    shape: Shape  # Of the padded input, which grows at the end of each axis.
    crops: list[tuple[slice, ...]]  # The part of each output that belongs to the input itself.


def output_shapes(trace: Tracer, shape: Shape) -> list[Shape] | None:
    try:
        return [output.shape for output in trace(shape).outputs]
    except common.REFUSALS:
        return None


def grown(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(length + PERIOD * (axis in axes) for axis, length in enumerate(shape))


def padded_shape(trace: Tracer, shape: Shape, axes: Sequence[int]) -> Shape | None:
    """For a shape that fails. None means that the fault is not that of a missing multiple."""
    if output_shapes(trace, grown(shape, axes)):  # It is too small.
        return None
    candidates = [
        tuple(length + (-length % multiple) * (axis in axes) for axis, length in enumerate(shape))
        for multiple in MULTIPLES
    ]
    if not output_shapes(trace, grown(candidates[-1], axes)):  # The network has a fixed size.
        return None
    return next((each for each in dict.fromkeys(candidates) if output_shapes(trace, each)), None)


def padding_to(padded: Shape, trace: Tracer, shape: Shape, axes: Sequence[int]) -> Padding | None:
    """None means that the outputs are not maps of the input, and so cannot be cropped.

    Growing one axis of the input shows which axis of an output follows it, and at what scale.
    """
    outputs = output_shapes(trace, padded) or []
    kept: list[dict[int, int]] = [{} for _ in outputs]
    for axis in axes:
        if not (larger := output_shapes(trace, grown(padded, [axis]))):
            return None
        for lengths, before, after in zip(kept, outputs, larger, strict=True):
            for position, (length, longer) in enumerate(zip(before, after, strict=True)):
                if longer != length:
                    if position in lengths:  # It has both height and width, flattened.
                        return None
                    excess = (padded[axis] - shape[axis]) * (longer - length) // PERIOD
                    lengths[position] = length - excess
    if not any(kept) or any(n < 1 for lengths in kept for n in lengths.values()):
        return None
    crops = [
        tuple(slice(lengths.get(position)) for position in range(len(output)))
        for lengths, output in zip(kept, outputs, strict=True)
    ]
    return Padding(padded, crops)
