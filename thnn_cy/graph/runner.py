"""Runs a source, compiling it for each set of input shapes on first use."""

import copy
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.isa import get_isa
from .._core.threads import get_num_threads
from .passes import PASSES, Pass, optimise
from .program import Arenas, Program, Timing
from .segments import partition
from .source import IF, LOWERINGS, Call, Source, assign, chosen_branch, trace
from .values import Graph, Value, constant, placeholder
from .views import Array

MOST_PROGRAMS = 16  # For each segment. The least recently used is dropped.


class Signature(NamedTuple):
    """What a program assumes about one tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    elements: bytes | None


def signature(item: Any, static: bool, arrays: list[Array]) -> Any:
    """Describes a tensor or a table, and collects the arrays that a program will read."""
    if isinstance(item, list | tuple):
        return tuple([signature(part, static, arrays) for part in item])
    array = np.asarray(item)
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"an input has dtype {array.dtype}, expected numbers")
    if not static:
        arrays.append(array)
    return Signature(array.shape, array.dtype, array.tobytes() if static else None)


def values_for(item: Any, placeholders: list[Value]) -> Any:
    if not isinstance(item, Signature):
        return [values_for(part, placeholders) for part in item]
    if item.elements is not None:
        return constant(np.frombuffer(item.elements, item.dtype).reshape(item.shape))
    placeholders.append(placeholder(item.shape, item.dtype))
    return placeholders[-1]


def leaves(item: Any) -> Iterator[Value]:
    if isinstance(item, list):
        for part in item:
            yield from leaves(part)
    else:
        yield item


def refill(item: Any, arrays: Iterator[Any]) -> Any:
    return [refill(part, arrays) for part in item] if isinstance(item, list) else next(arrays)


def specialise(
    source: Source, passes: Sequence[Pass], signatures: Any, threads: int, isa: str
) -> tuple[Program, list[Any]]:
    """A program, and how its outputs nest. Its plans are for the current threads and ISA."""
    inputs: list[Value] = []
    outputs = trace(source, values_for(signatures, inputs))
    return Program(optimise(Graph(tuple(inputs), tuple(leaves(outputs))), passes)), outputs


class Compiled:
    """A segment that is compiled."""

    def __init__(self, source: Source, static: list[bool], passes: Sequence[Pass], arenas: Arenas):
        self.static, self.arenas = static, arenas
        cache = functools.lru_cache(MOST_PROGRAMS)
        self.program_for = cache(functools.partial(specialise, source, passes))

    def __call__(self, inputs: Sequence[Any], timings: list[Timing] | None) -> Any:
        arrays: list[Array] = []
        key = tuple([signature(x, s, arrays) for x, s in zip(inputs, self.static, strict=True)])
        program, nesting = self.program_for(key, get_num_threads(), get_isa())
        return tuple(refill(nesting, iter(program.run(arrays, self.arenas, timings))))

    def clear(self) -> None:
        self.program_for.cache_clear()


class Branching:
    """A choice between two sources, which only a run can make."""

    def __init__(self, call: Call, passes: Sequence[Pass], arenas: Arenas) -> None:
        self.runners = {name: Runner(b, passes, arenas) for name, b in call.attributes.items()}

    def __call__(self, inputs: Sequence[Any], timings: list[Timing] | None) -> Any:
        return tuple(self.runners[chosen_branch(inputs[0])].run(inputs[1:], timings))

    def clear(self) -> None:
        for runner in self.runners.values():
            runner.clear()


class Opaque:
    """A call that its front end runs."""

    def __init__(self, call: Call) -> None:
        self.label, self.function = call.label, LOWERINGS[call.operator].function(**call.attributes)

    def __call__(self, inputs: Sequence[Any], timings: list[Timing] | None) -> Any:
        if timings is None:
            return self.function(*inputs)
        start = time.perf_counter()
        result = self.function(*inputs)
        shape = getattr(result, "shape", ())
        timings.append(
            Timing(self.label, "Opaque", "Python", (), shape, time.perf_counter() - start)
        )
        return result

    def clear(self) -> None:
        self.function.clear()


class Stage(NamedTuple):
    call: Call  # Only its inputs and outputs matter.
    run: Compiled | Branching | Opaque
    finished: list[int | None]  # The values that nothing reads afterwards.


class Runner:
    """Threads may share one. No output of a compiled segment shares memory with anything."""

    def __init__(
        self, source: Source, passes: Sequence[Pass] = PASSES, arenas: Arenas | None = None
    ) -> None:
        self.source, self.arenas = source, arenas or Arenas()
        segments, known = partition(source)
        self.stages: list[Stage] = []
        # Going backwards, this holds the values that later stages or the caller will read.
        wanted: set[int | None] = {None, *source.outputs}
        for calls, opaque in reversed(segments):
            run: Compiled | Branching | Opaque
            if opaque:
                (call,) = calls
                run = Branching(call, passes, self.arenas) if call.operator == IF else Opaque(call)
            elif calls:
                part = self.part(calls, wanted)
                call = Call("", part.inputs, part.outputs, {}, "")
                run = Compiled(part, [n in known for n in part.inputs], passes, self.arenas)
            else:
                continue
            self.stages.append(Stage(call, run, list({*call.inputs, *call.outputs} - wanted)))
            wanted.update(call.inputs)
        self.stages.reverse()
        self.constants = {n: array for n, array in source.constants.items() if n in wanted}
        made = {number for stage in self.stages for number in stage.call.outputs}
        first = {number: i for i, number in reversed(list(enumerate(source.outputs)))}
        # An output that is an input, a constant or another output has to be copied.
        self.copied = [n not in made or first[n] != i for i, n in enumerate(source.outputs)]

    def part(self, calls: list[Call], wanted: set[int | None]) -> Source:
        made = dict.fromkeys(n for call in calls for n in call.outputs if n is not None)
        read = dict.fromkeys(n for call in calls for n in call.inputs if n is not None)
        constants = self.source.constants
        return Source(
            tuple(n for n in read if n not in made and n not in constants),
            tuple(n for n in made if n in wanted),
            {n: constants[n] for n in read if n in constants},
            tuple(calls),
        )

    def run(self, inputs: Sequence[Any], timings: list[Timing] | None = None) -> list[Any]:
        """Takes and returns arrays or tables of them. Each step adds an item to `timings`."""
        values: dict[int | None, Any] = {None: None}
        values.update(self.constants.items())
        values.update(zip(self.source.inputs, inputs, strict=True))
        for call, run, finished in self.stages:
            assign(values, call, run([values[number] for number in call.inputs], timings))
            for number in finished:
                del values[number]
        return [
            copy.deepcopy(values[number]) if copied else values[number]
            for number, copied in zip(self.source.outputs, self.copied, strict=True)
        ]

    def clear(self) -> None:
        """Frees the programs, their packed weights and the arenas."""
        self.arenas.idle.clear()
        for stage in self.stages:
            stage.run.clear()
