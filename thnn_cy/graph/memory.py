"""Places buffers in one arena, so that those whose lifetimes do not overlap share memory."""

import bisect
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .views import Buffer

ALIGNMENT = 64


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
    hosts: dict[Buffer, Buffer]  # Buffers that lie in an output's memory instead.


def sweep(buffers: list[Buffer], backwards: bool, hosts: dict[Buffer, Buffer]) -> Placement:
    """Allocates and frees in the order of the steps, or in the opposite order."""
    events = []
    for number, buffer in enumerate(buffers):
        if buffer not in hosts:
            size = -(-max(buffer.size, 1) // ALIGNMENT) * ALIGNMENT
            start, end = (-buffer.last, -buffer.first) if backwards else (buffer.first, buffer.last)
            events += [(start, False, -size, number), (end, True, -size, number)]
    free, offsets = FreeList(), dict[Buffer, int]()
    for _, ends, size, number in sorted(events):
        if ends:
            free.release(offsets[buffers[number]], -size)
        else:
            offsets[buffers[number]] = free.take(-size)
    return Placement(free.top, offsets, hosts)


def guests(buffers: Iterable[Buffer], host: Buffer) -> dict[Buffer, Buffer]:
    """Buffers that can take turns in an output's memory before the output is written."""
    found, free_until = {}, host.first
    for buffer in sorted(buffers, key=lambda buffer: -buffer.last):
        if buffer.last < free_until and host.size // 2 < buffer.size <= host.size:
            found[buffer], free_until = host, buffer.first
    return found


def place(buffers: list[Buffer], outputs: Collection[Buffer]) -> Placement:
    """Tries both directions, and then whether the largest output's memory saves a good deal."""

    def best(hosts: dict[Buffer, Buffer]) -> Placement:
        sweeps = (sweep(buffers, backwards, hosts) for backwards in (False, True))
        return min(sweeps, key=lambda placement: placement.size)

    plain = best({})
    host = max(outputs, key=lambda output: output.size, default=None)
    # An output is not aligned to a cache line, so a small saving is not worth having.
    if host and 4 * host.size > plain.size > 1 << 20:
        hosted = best(guests(buffers, host))
        if 4 * hosted.size < 3 * plain.size:
            return hosted
    return plain
