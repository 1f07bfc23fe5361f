"""Places buffers in one arena, so that those whose lifetimes do not overlap share memory."""

import bisect
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .views import Buffer

ALIGNMENT = 64
LARGE_ARENA = 1 << 20  # A smaller one is not worth a search.
MOST_STACKED = 128  # The time of `stack` grows with the square of this.
Overwrites = Iterable[tuple[Buffer, Buffer]]  # Sources and targets, in the order of their steps.


class FreeList:
    """A best-fit allocator of offsets. It joins neighbouring gaps, and grows at the top."""

    def __init__(self) -> None:
        self.top = 0
        self.gaps: list[tuple[int, int]] = []  # The size and the start of each, sorted.
        self.size_from: dict[int, int] = {}  # A gap's size by its start, and by its end.
        self.size_to: dict[int, int] = {}

    def remove_gap(self, start: int, size: int) -> None:
        if size:
            del self.gaps[bisect.bisect_left(self.gaps, (size, start))]
            del self.size_from[start], self.size_to[start + size]

    def take(self, size: int) -> int:
        position = bisect.bisect_left(self.gaps, (size, 0))
        if position < len(self.gaps):
            room, start = self.gaps[position]
        else:
            room = self.size_to.get(self.top, 0)
            start = self.top - room
        self.remove_gap(start, room)
        self.top = max(self.top, start + size)
        if room > size:
            self.release(start + size, room - size)
        return start

    def release(self, start: int, size: int) -> None:
        before, after = self.size_to.get(start, 0), self.size_from.get(start + size, 0)
        self.remove_gap(start - before, before)
        self.remove_gap(start + size, after)
        start, size = start - before, before + size + after
        bisect.insort(self.gaps, (size, start))
        self.size_from[start] = self.size_to[start + size] = size


class Placement(NamedTuple):
    size: int  # Of the arena.
    offsets: dict[Buffer, int]
    hosts: dict[Buffer, Buffer]  # Buffers that lie in an output or in an earlier buffer instead.


def room_for(buffer: Buffer) -> int:
    return -(-max(buffer.size, 1) // ALIGNMENT) * ALIGNMENT


def sweep(buffers: list[Buffer], backwards: bool, hosts: dict[Buffer, Buffer]) -> Placement:
    """Allocates and frees in the order of the steps, or in the opposite order."""
    events = []
    for number, buffer in enumerate(buffers):
        if buffer not in hosts:
            size = room_for(buffer)
            start, end = (-buffer.last, -buffer.first) if backwards else (buffer.first, buffer.last)
            events += [(start, False, -size, number), (end, True, -size, number)]
    free, offsets = FreeList(), dict[Buffer, int]()
    for _, ends, size, number in sorted(events):
        if ends:
            free.release(offsets[buffers[number]], -size)
        else:
            offsets[buffers[number]] = free.take(-size)
    return Placement(free.top, offsets, hosts)


def stack(buffers: list[Buffer], hosts: dict[Buffer, Buffer]) -> Placement:
    """Gives each buffer, from the largest down, the lowest offset that is free while it lives.

    A sweep leaves gaps round a large value that lives long, such as a U-Net's skip connection. But
    one is enough for the many small buffers, which go on top.
    """
    ranked = sorted((b for b in buffers if b not in hosts), key=lambda buffer: -buffer.size)
    top, offsets = 0, dict[Buffer, int]()
    for buffer in ranked[:MOST_STACKED]:
        start, size = 0, room_for(buffer)
        alive = [b for b in offsets if b.first <= buffer.last and buffer.first <= b.last]
        for other in sorted(alive, key=offsets.__getitem__):
            if offsets[other] < start + size:
                start = max(start, offsets[other] + room_for(other))
        offsets[buffer], top = start, max(top, start + size)
    rest = sweep(ranked[MOST_STACKED:], False, hosts)
    offsets |= {buffer: top + offset for buffer, offset in rest.offsets.items()}
    return Placement(top + rest.size, offsets, hosts)


def guests(buffers: Iterable[Buffer], host: Buffer) -> dict[Buffer, Buffer]:
    """Buffers that can take turns in an output's memory before the output is written."""
    found, free_until = {}, host.first
    for buffer in sorted(buffers, key=lambda buffer: -buffer.last):
        if buffer.last < free_until and host.size // 2 < buffer.size <= host.size:
            found[buffer], free_until = host, buffer.first
    return found


def heirs(buffers: set[Buffer], overwrites: Overwrites) -> dict[Buffer, Buffer]:
    """Each target that takes over its source's memory. The source then lasts as long as both."""
    found: dict[Buffer, Buffer] = {}
    for source, target in overwrites:
        source = found.get(source, source)
        if {source, target} <= buffers and (source.last, source.size) == (
            target.first,
            target.size,
        ):
            found[target], source.last = source, target.last
    return found


class WorkerMemory(NamedTuple):
    buffer: Buffer
    distance: int  # From one worker's block to the next one's.


def worker_memory(blocks: list[tuple[int, int]], buffers: list[Buffer]) -> list[WorkerMemory]:
    """Places for the workers' own blocks, given their number and least distance in each step.

    A block that moves has to be fetched from another core. So neighbouring steps share one place,
    for as long as that hardly raises the peak of the memory that is in use.
    """
    changes = [0] * (len(blocks) + 1)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    needs = [(*b, used) for b, used in zip(blocks, itertools.accumulate(changes), strict=False)]

    def total(need: Sequence[int]) -> int:
        workers, distance, used = need
        return workers * distance + used

    limit = max(map(total, needs), default=0) + LARGE_ARENA
    places: list[WorkerMemory] = []
    while (first := len(places)) < len(needs):
        last, most = first, list(needs[first])
        while last + 1 < len(needs) and total(more := [*map(max, most, needs[last + 1])]) <= limit:
            last, most = last + 1, more
        buffer = Buffer(most[0] * most[1], first=first, last=last)
        places += [WorkerMemory(buffer, most[1])] * (last + 1 - first)
    return places


def place(
    buffers: list[Buffer], outputs: Collection[Buffer], overwrites: Overwrites = ()
) -> Placement:
    """Tries each method, and then whether the largest output's memory saves a good deal."""
    inherited = heirs(set(buffers), overwrites)
    buffers = [buffer for buffer in buffers if buffer not in inherited]

    def best(hosts: dict[Buffer, Buffer]) -> Placement:
        tries = [sweep(buffers, backwards, hosts | inherited) for backwards in (False, True)]
        if tries[0].size > LARGE_ARENA:
            tries.append(stack(buffers, hosts | inherited))
        return min(tries, key=lambda placement: placement.size)

    plain = best({})
    host = max(outputs, key=lambda output: output.size, default=None)
    # An output is not aligned to a cache line, so a small saving is not worth having.
    if host and 4 * host.size > plain.size > LARGE_ARENA:
        hosted = best(guests(buffers, host))
        if 4 * hosted.size < 3 * plain.size:
            return hosted
    return plain
