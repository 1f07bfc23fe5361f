"""A graph that is ready to run: its steps, and where their operands lie."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._fork import import_module
from .batching import batch_of, for_samples, samples_at_once
from .memory import ALIGNMENT, WorkerMemory, place, worker_memory
from .operators.rearranging import concatenated_parts
from .schedule import Scheduler, Step
from .values import Graph, Type
from .views import Array, Buffer, Shape, View


class Timing(NamedTuple):
    label: str
    operator: str
    algorithm: str
    inputs: tuple[Shape, ...]
    output: Shape
    seconds: float
    multiply_adds: int = 0
    bytes: int = 0  # Of its operands.


def totals(timings: list[Timing], steps: int) -> list[Timing]:
    """Adds up the runs of each step, given the timings of several runs of so many steps."""
    return [
        runs[0]._replace(
            seconds=sum(run.seconds for run in runs),
            multiply_adds=sum(run.multiply_adds for run in runs),
            bytes=sum(run.bytes for run in runs),
        )
        for runs in (timings[step::steps] for step in range(steps))
    ]


def executor() -> Any:
    return import_module("thnn_cy._core.executor")


class Arenas:
    """The memory that a network keeps between calls. Threads may share it.

    Beyond `MOST_KEPT` it keeps one arena, and only if the system can take that back at any time.
    Clearing fresh pages would cost a network on large volumes a tenth of its time.
    """

    MOST_KEPT = 64 << 20

    def __init__(self) -> None:
        self.idle: list[Array] = []

    def take(self, size: int) -> Array:
        try:
            if len(arena := self.idle.pop()) >= size:
                return arena
            del arena  # It is freed before its successor is made.
        except IndexError:
            pass
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]

    def give_back(self, arena: Array, used: int) -> None:
        fits = len(arena) + sum(map(len, self.idle)) <= self.MOST_KEPT
        if fits or (not self.idle and executor().free_lazily(arena[:used])):
            self.idle.append(arena)


class Operand(NamedTuple):
    """A view of one of a run's bases: the arena, then the inputs, the outputs and the constants."""

    base: int
    offset: int  # This and the strides count bytes.
    strides: tuple[int, ...]
    type: Type

    def array(self, bases: Sequence[Array]) -> Array:
        if 0 in self.type.shape:
            return np.empty(*self.type)
        return np.ndarray(*self.type, bases[self.base], self.offset, self.strides)


def call_step(function: Any, label: str, operands: list[Operand], bases: Sequence[Array]) -> None:
    try:
        function(*[operand.array(bases) for operand in operands])
    except (IndexError, ValueError) as error:
        kind = IndexError if isinstance(error, IndexError) else ValueError
        raise kind(f"{label}: {error}" if label else str(error)) from error


class Routine:
    """The steps that take some samples, or all of them, through a graph."""

    def __init__(self, graph: Graph) -> None:
        scheduler = Scheduler(graph, concatenated_parts(graph))
        self.steps = scheduler.steps
        used = dict.fromkeys(view.buffer for step in self.steps for view in step.views)
        constants = {b: b.constant for b in used if b.constant is not None}
        self.constants = list(constants.values())
        outside = [*scheduler.inputs, *scheduler.outputs, *constants]
        self.places = {buffer: (base, 0) for base, buffer in enumerate(outside, 1)}
        inside = [buffer for buffer in used if buffer not in self.places]
        # A loop's steps come many times, with the same workspaces.
        inside += dict.fromkeys(step.workspace for step in self.steps if step.workspace)
        blocks = [step.plan.worker_blocks if step.plan else (0, 0) for step in self.steps]
        own = worker_memory(blocks, inside)
        inside += dict.fromkeys(memory.buffer for memory in own)
        placement = place(inside, scheduler.outputs, scheduler.overwrites)
        self.arena_size = placement.size
        self.places |= {buffer: (0, offset) for buffer, offset in placement.offsets.items()}
        for buffer, host in placement.hosts.items():
            self.places[buffer] = self.places[host]
        self.stretches: list[Callable[..., Any]] = []
        pairs = zip(self.steps, own, strict=True)
        for native, group in itertools.groupby(pairs, lambda pair: pair[0].plan is not None):
            steps, memory = zip(*group, strict=True)
            self.stretches += [self.native(steps, memory)] if native else map(self.python, steps)

    def operand(self, view: View) -> Operand:
        (base, offset), itemsize = self.places[view.buffer], view.dtype.itemsize
        strides = tuple(stride * itemsize for stride in view.strides)
        return Operand(base, offset + view.offset * itemsize, strides, Type(view.shape, view.dtype))

    def python(self, step: Step) -> Callable[..., Any]:
        operands = list(map(self.operand, step.views))
        return functools.partial(call_step, step.function, step.node.label, operands)

    def native(self, steps: Sequence[Step], own: Sequence[WorkerMemory]) -> Callable[..., Any]:
        def located(buffer: Buffer | None, offset: int = 0) -> tuple[int, ...]:
            assert buffer
            return *self.places[buffer], buffer.size, offset

        stretch: Callable[..., Any] = executor().Executor(
            [step.plan for step in steps],
            [
                [located(step.workspace)]
                + [located(view.buffer, view.offset * view.dtype.itemsize) for view in step.views]
                for step in steps
            ],
            [(located(memory.buffer), memory.distance) for memory in own],
        )
        return stretch

    def run(self, arrays: list[Array], timings: list[Timing] | None) -> None:
        """Takes the arena, the inputs and the outputs."""
        bases = arrays + self.constants
        if timings is None:
            for stretch in self.stretches:
                stretch(bases)
        else:
            timings += self.timed(bases)

    def timed(self, bases: list[Array]) -> list[Timing]:
        seconds: list[float] = []
        for stretch in self.stretches:
            if isinstance(stretch, functools.partial):
                start = time.perf_counter()
                stretch(bases)
                seconds.append(time.perf_counter() - start)
            else:
                stretch(bases, seconds)
        return [
            Timing(
                step.node.label,
                step.node.operator.name if step.node.operator else "Output",
                step.algorithm,
                tuple(value.shape for value in step.node.inputs),
                step.node.shape,
                taken,
                *step.work(),
            )
            for step, taken in zip(self.steps, seconds, strict=True)
        ]


class Program:
    """It never changes, so threads may run it at once."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = [Type(value.shape, value.dtype) for value in graph.outputs]
        self.batch = batch_of(graph)
        self.share = samples_at_once(graph, self.batch)
        counts = self.share, self.batch % self.share
        self.routines = {n: Routine(for_samples(graph, n, self.batch)) for n in counts if n}
        self.arena_size = max(routine.arena_size for routine in self.routines.values())

    def run(
        self, inputs: Sequence[Array], arenas: Arenas, timings: list[Timing] | None = None
    ) -> list[Array]:
        """The inputs are aligned, C-ordered, and of the graph's types. They do not change."""
        outputs = [np.empty(*output) for output in self.outputs]
        self.run_on([*inputs, *outputs], arenas, timings)
        return outputs

    def run_on(
        self, arrays: list[Array], arenas: Arenas, timings: list[Timing] | None = None
    ) -> None:
        """`arrays` has the inputs, and then the memory for the outputs."""
        arena = arenas.take(self.arena_size)
        if self.share == self.batch:
            self.routines[self.batch].run([arena, *arrays], timings)
        else:
            self.run_in_shares(arena, arrays, timings)
        arenas.give_back(arena, self.arena_size)

    def run_in_shares(
        self, arena: Array, arrays: list[Array], timings: list[Timing] | None
    ) -> None:
        samples = [array.reshape(self.batch, -1) for array in arrays]
        runs: dict[int, list[Timing]] = {count: [] for count in self.routines}
        for start in range(0, self.batch, self.share):
            count = min(self.share, self.batch - start)
            shares = [array[start : start + count] for array in samples]
            self.routines[count].run([arena, *shares], None if timings is None else runs[count])
        if timings is not None:
            for count, routine in self.routines.items():
                timings += totals(runs[count], len(routine.steps))
