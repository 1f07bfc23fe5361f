"""Keeps gradients true in a network whose in-place layers overwrite arrays that others hold.

The forward pass overwrites memory exactly as Torch7 does, and a `Tape` logs each write. Time is the
number of writes so far. Arrays are matched by the memory that they view, so no view or container
can hide a write. The backward pass runs in exactly the reverse order, under two rules:

- Before a layer's backward pass, the later writes are undone. So it finds its input, its output
  and whatever it saved as it left them. When the whole pass ends, the writes are redone.
- An element's gradient goes to the layer that wrote it last. A container that holds a value while
  other layers run asks which elements they overwrote. It diverts the gradient of those into a
  shadow of the memory, from which the writer collects it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from ._module import Module
from ._values import Array, Value, each, leaves


def owner(array: Array) -> Array:
    """The outermost array among the bases of a view."""
    base: object = getattr(array, "base", None)
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        base = getattr(base, "base", None)
    return array


def owners(value: Value) -> dict[int, Array]:
    """The allocations that `value` views, by their ids."""
    if isinstance(value, np.ndarray):  # This is the usual case, and saves a microsecond.
        array = value if value.base is None else owner(value)
        return {id(array): array}
    arrays = (owner(leaf) for leaf in leaves(value) if isinstance(leaf, np.ndarray))
    return {id(array): array for array in arrays}


class Shadow:
    """Zeros laid out like an array's memory, so that each view of that array has a twin here."""

    def __init__(self, array: Array) -> None:
        self.start, stop = byte_bounds(array)
        self.bytes = np.zeros(stop - self.start, np.uint8)

    def twin(self, view: Array, dtype: DTypeLike) -> Array:
        return np.ndarray(
            view.shape, dtype, self.bytes, view.ctypes.data - self.start, view.strides
        )


class Memory:
    """An allocation that an in-place layer has written to."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.last_written = 0
        self.unstamped: list[tuple[int, Array]] = []
        self._stamps: Shadow | None = None

    def times_written(self, view: Array) -> Array:
        """When each element was last written, or 0. Most networks never ask, so it is lazy."""
        self._stamps = self._stamps or Shadow(self.array)
        for time, target in self.unstamped:
            self._stamps.twin(target, f"u{target.itemsize}")[...] = time
        self.unstamped.clear()
        return self._stamps.twin(view, f"u{view.itemsize}")


class Write:
    """One overwritten array. `other` holds its old values, or its new ones while it is undone."""

    def __init__(self, target: Array, other: Array | None) -> None:
        self.target, self.other = target, other

    def swap(self) -> None:
        if self.other is not None:
            self.target[...], self.other = self.other, self.target.copy()


class Overwritten(NamedTuple):
    """The elements of an array that were written while a container held it."""

    array: Array
    mask: Array


class Tape:
    """The writes of one forward pass.

    It is not `recording` if the network is frozen or has no in-place layer.
    """

    def __init__(self, recording: bool) -> None:
        self.recording = recording
        self.writes: list[Write] = []
        self.memories: dict[int, Memory] = {}
        # These allocations hold values that no backward pass reads, so a write need not be undone.
        self.unread: dict[int, Array] = {}
        self.time = 0
        self.applied = 0  # How many of the writes are not undone.
        self.is_rewinding = False
        self.shadows: dict[int, Shadow] = {}  # The diverted gradients of each allocation.

    def run(self, layer: Module, input: Value) -> tuple[Value, list[Array]]:
        """Runs a layer, and returns its output and the arrays that it overwrote."""
        if not self.recording:
            return layer._run(input), []
        unread, targets = self.unread, layer._targets(input)
        if targets:
            targets = [target for target in targets if target.flags.writeable and target.size]
            olds = [None if id(owner(target)) in unread else target.copy() for target in targets]
        given = owners(input)
        if layer._reads_input:
            for key in given:
                unread.pop(key, None)
        output = layer._run(input)
        returned = owners(output)
        for key in returned:
            if layer._reads_output:
                unread.pop(key, None)
            elif layer._fresh and key not in given:
                unread[key] = returned[key]
        if not targets:
            return output, targets
        # A user's own container may or may not have overwritten its input, so that is checked.
        return output, [
            self._log(target, old)
            for target, old in zip(targets, olds, strict=True)
            if id(owner(target)) in returned or old is None or old.tobytes() != target.tobytes()
        ]

    def _log(self, target: Array, old: Array | None) -> Array:
        self.time = self.applied = self.time + 1
        self.writes.append(Write(target, old))
        if id(array := owner(target)) not in self.memories:
            self.memories[id(array)] = Memory(array)
        memory = self.memories[id(array)]
        memory.last_written = self.time
        memory.unstamped.append((self.time, target))
        return target

    def _memory(self, array: Array) -> Memory | None:
        return self.memories.get(id(owner(array)))

    def overwritten(self, value: Value, since: int) -> Value:
        """An `Overwritten` or None for each array of `value`, or just None if none has changed."""
        if since == self.time:
            return None
        if isinstance(value, list):
            items = [self.overwritten(item, since) for item in value]
            return items if any(items) else None
        memory = self._memory(value)
        if memory is None or memory.last_written <= since or not value.size:
            return None
        mask = memory.times_written(value) > since
        return Overwritten(value, mask) if mask.any() else None

    def _diverted(self, view: Array) -> Array:
        """The gradient that has been diverted to these elements and is not yet collected."""
        if id(array := owner(view)) not in self.shadows:
            self.shadows[id(array)] = Shadow(array)
        return self.shadows[id(array)].twin(view, view.dtype)

    def divert(self, overwritten: Value, gradient: Value) -> Value:
        """Sets the overwritten elements' gradient aside for their writers, and returns the rest."""
        if overwritten is None or gradient is None:
            return gradient
        if isinstance(overwritten, list):
            return [self.divert(*pair) for pair in zip(overwritten, gradient, strict=True)]
        array, mask = overwritten
        diverted = self._diverted(array)
        if array.flags.writeable:
            np.add(diverted, gradient, out=diverted, where=mask)
        else:  # A view that repeats its elements, such as Replicate's, is read-only.
            np.add.at(diverted, mask, gradient[mask])
        return np.where(mask, 0, gradient)

    def collect(self, targets: list[Array], output: Value, gradOutput: Value) -> Value:
        """`gradOutput`, plus what was diverted to the layer that overwrote `targets`."""
        pending = self.shadows and targets and owners(targets).keys() & self.shadows.keys()
        if not pending:
            return gradOutput
        gradients = iter(leaves(gradOutput))

        def with_diverted(array: Array) -> Array:
            gradient = next(gradients)
            if id(owner(array)) in pending and array.flags.writeable:
                diverted = self._diverted(array)
                gradient = gradient + diverted
                diverted[...] = 0
            return gradient

        gradOutput = each(with_diverted, output)
        if any(self._diverted(target).any() for target in targets):
            raise RuntimeError(
                "it overwrote its input, which another branch then read, and gives no gradient "
                "for that: run its children on a copy of the input, as their forward does"
            )
        return gradOutput

    def seek(self, time: int) -> None:
        """Undoes or redoes writes until memory is as it was at `time`."""
        while self.applied > time:
            self.applied -= 1
            self.writes[self.applied].swap()
        while self.applied < time:
            self.writes[self.applied].swap()
            self.applied += 1

    @contextmanager
    def rewinding(self, gradOutput: Value) -> Iterator[Value]:
        """Surrounds a backward pass. Yields `gradOutput`, copied where rewinding would alter it."""
        if self.is_rewinding or not self.writes:
            yield gradOutput
            return
        self.is_rewinding = True
        try:
            yield each(lambda array: array.copy() if self._memory(array) else array, gradOutput)
        finally:
            self.seek(self.time)
            self.is_rewinding = False
            self.shadows.clear()
