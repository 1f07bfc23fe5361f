"""Runs a source, compiling it for each set of input shapes on first use."""

import copy
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.isa import get_isa
from .._core.threads import get_num_threads
from .packable import returning_memory
from .passes import PASSES, Pass, optimise
from .program import Arenas, Program, Timing
from .segments import fewest_segments
from .source import IF, LOWERINGS, Call, Source, assign, chosen_branch, trace
from .tiles import Progress, Tiling
from .values import Graph, Value, constant, placeholder
from .views import Array

MOST_PROGRAMS = 16  # For each segment. The least recently used is dropped.


def signature(item: Any, static: bool, arrays: list[Array]) -> Any:
    """What a program assumes about a tensor or a table. Collects the arrays that it will read.

    For a tensor that is (dtype, shape, elements or None), and for a table a tuple of signatures.
    """
    if type(item) is not np.ndarray:
        if isinstance(item, list | tuple):
            return tuple([signature(part, static, arrays) for part in item])
        item = np.asarray(item)
    flags, dtype = item.flags, item.dtype
    if not (flags.c_contiguous and flags.aligned and dtype.isnative):
        item = item.astype(dtype := dtype.newbyteorder("="), order="C")
    if static:
        return dtype, item.shape, item.tobytes()
    arrays.append(item)
    return dtype, item.shape, None


def values_for(item: Any, placeholders: list[Value]) -> Any:
    if not (item and isinstance(item[0], np.dtype)):
        return [values_for(part, placeholders) for part in item]
    dtype, shape, elements = item
    if dtype.kind not in "fiub":
        raise TypeError(f"an input has dtype {dtype}, expected numbers")
    if elements is not None:
        return constant(np.frombuffer(elements, dtype).reshape(shape))
    placeholders.append(placeholder(shape, dtype))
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
) -> tuple[Program, list[Any] | None]:
    """A program for the current threads and ISA, and how its outputs nest if they do."""
    inputs: list[Value] = []
    outputs = trace(source, values_for(signatures, inputs))
    with returning_memory(source.constants.values()):
        program = Program(optimise(Graph(tuple(inputs), tuple(leaves(outputs))), passes))
    return program, outputs if any(isinstance(output, list) for output in outputs) else None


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
        outputs = program.run(arrays, self.arenas, timings)
        return tuple(outputs if nesting is None else refill(nesting, iter(outputs)))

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
        self.source, self.passes, self.arenas = source, passes, arenas or Arenas()
        segments, known = fewest_segments(source)
        self.positions = {number: i for i, number in reversed(list(enumerate(source.outputs)))}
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
        self.constants = {
            n: np.asarray(held) for n, held in source.constants.items() if n in wanted
        }
        made = {number for stage in self.stages for number in stage.call.outputs}
        # An output that is an input, a constant or another output has to be copied.
        self.copied = [
            n not in made or self.positions[n] != i for i, n in enumerate(source.outputs)
        ]
        ends = [(stage.call.inputs, stage.call.outputs) for stage in self.stages]
        self.is_one_program = ends == [(source.inputs, source.outputs)] and not any(
            segment.opaque for segment in segments
        )

    def part(self, calls: list[Call], wanted: set[int | None]) -> Source:
        made = dict.fromkeys(n for call in calls for n in call.outputs if n is not None)
        read = dict.fromkeys(n for call in calls for n in call.inputs if n is not None)
        constants = self.source.constants
        return Source(
            tuple(sorted(n for n in read if n not in made and n not in constants)),
            tuple(
                sorted(
                    (n for n in made if n in wanted), key=lambda n: (self.positions.get(n, -1), n)
                )
            ),
            {n: constants[n] for n in read if n in constants},
            tuple(calls),
        )

    def run(self, inputs: Sequence[Any], timings: list[Timing] | None = None) -> list[Any]:
        """Takes and returns arrays or tables of them. Each step adds an item to `timings`."""
        if self.is_one_program:
            return list(self.stages[0].run(inputs, timings))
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

    def is_traceable(self) -> bool:
        """Whether the inputs' types alone settle the whole graph."""
        (_, *later), known = fewest_segments(self.source)
        return not later and known.isdisjoint(self.source.inputs)

    def graph_for(self, inputs: Sequence[Value]) -> Graph:
        """The graph of a traceable source, before any pass."""
        return Graph(tuple(inputs), tuple(leaves(trace(self.source, inputs))))

    def run_in_tiles(
        self, inputs: Sequence[Any], side: int, progress: Progress | None = None
    ) -> list[Any]:
        """As `run`, with at most `side` elements of each spatial axis at a time, and their halo."""
        (_, *later), known = fewest_segments(self.source)
        if later:
            raise ValueError(
                f"{later[0].calls[0].label}: cannot run in tiles, since it is not compiled "
                "together with the rest"
            )
        arrays: list[Array] = []
        placeholders: list[Value] = []
        given = zip(inputs, self.source.inputs, strict=True)
        key = tuple([signature(x, number in known, arrays) for x, number in given])
        outputs = trace(self.source, values_for(key, placeholders))
        tiling = Tiling(Graph(tuple(placeholders), tuple(leaves(outputs))), side)
        if not tiling.counts:
            return self.run(inputs)
        return list(refill(outputs, iter(tiling.run(arrays, self.passes, self.arenas, progress))))

    def clear(self) -> None:
        """Frees the programs, the arenas, and each packing that is not its weight's only copy."""
        self.arenas.idle.clear()
        for stage in self.stages:
            stage.run.clear()
