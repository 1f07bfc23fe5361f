"""Cuts a source where compiling has to wait for a run.

That is at an opaque call, and at one that needs elements which depend on the input's, such as a
shape that the caller passes in. Most networks are a single segment.
"""

from collections.abc import Iterable
from typing import NamedTuple

from .source import IF, LOWERINGS, Call, Source

MOST_SWITCHES = 8  # That are tried. Each costs a walk over the source.


class Segment(NamedTuple):
    calls: list[Call]
    opaque: bool  # If so, it is one call.


class Partition(NamedTuple):
    segments: list[Segment]
    known: set[int | None]  # The values that are constants to the segments that read them.


def can_inline(call: Call, known: set[int | None]) -> bool:
    """Whether a branch can be chosen and compiled together with the calls round it."""
    condition, *captured = call.inputs
    return condition in known and all(
        is_whole(branch, (n for n, m in zip(branch.inputs, captured, strict=True) if m in known))
        for branch in call.attributes.values()
    )


def is_whole(source: Source, known: Iterable[int]) -> bool:
    segments = partition(source, known).segments
    return len(segments) == 1 and not segments[0].opaque


def partition(source: Source, known_inputs: Iterable[int] = ()) -> Partition:
    """Each cut starts a new segment, so the first or the last may be empty."""
    known: set[int | None] = {None, *source.constants, *known_inputs}
    segments = [Segment([], False)]
    for call in source.calls:
        lowering = LOWERINGS.get(call.operator)
        if not can_inline(call, known) if call.operator == IF else LOWERINGS[call.operator].opaque:
            segments += [Segment([call], True), Segment([], False)]
            continue
        static = lowering.static if lowering else ()
        if awaited := {n for i, n in enumerate(call.inputs) if i in static} - known:
            known |= awaited
            segments.append(Segment([], False))
        segments[-1].calls.append(call)
        if known.issuperset(call.inputs) or (lowering and lowering.reads_shapes):
            known.update(call.outputs)
    return Partition(segments, known)


def fewest_segments(source: Source) -> Partition:
    """Takes a switch as constant if that saves a cut, as a sample rate that picks a branch does."""
    best, constant = partition(source), list[int]()
    for switch in source.switches[:MOST_SWITCHES]:
        other = partition(source, [*constant, switch])
        if len(other.segments) < len(best.segments):
            best, constant = other, [*constant, switch]
    return best
