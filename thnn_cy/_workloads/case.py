"""What a workload is: an operator, its arguments, and the work that a pass does."""

import inspect
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import thnn_cy
from thnn_cy._functions import FUNCTIONS

Array = NDArray[Any]
Shape = tuple[int, ...]

VERBS = {"forward": "updateOutput", "input": "updateGradInput", "parameters": "accGradParameters"}
PASSES = tuple(VERBS)
GRADIENTS = {"gradWeight": "weight", "gradBias": "bias"}
NOISE_PERIOD = 1_000_003  # Repeating is far quicker than drawing; a prime lines up with no axis.


class Same(NamedTuple):
    """Stands for the array that the forward pass leaves under another name."""

    name: str


def noise(rng: np.random.Generator, shape: Shape, dtype: str) -> Array:
    period = rng.standard_normal(min(math.prod(shape), NOISE_PERIOD), np.float32)
    return np.resize(period.astype(dtype), shape)


@dataclass(frozen=True)
class Case:
    """One operator on one shape.

    `arguments` has THNN's names, and each pass takes those that it knows. A tuple stands for
    Gaussian noise of that shape, and a function draws its value from a generator. Without `output`,
    the forward pass tells gradOutput's shape. `flops` counts one pass as the textbook does it.
    `unread` names the arrays of which the input's gradient needs only the shape.
    """

    operator: str
    label: str
    arguments: Mapping[str, Any]
    output: Shape = ()
    flops: float = 0
    passes: tuple[str, ...] = PASSES
    dtype: str = "float32"
    unread: tuple[str, ...] = ("input",)
    verbs: Mapping[str, str] = field(default_factory=dict)

    def function(self, pass_: str) -> str:
        return f"{self.operator}_{self.verbs.get(pass_, VERBS[pass_])}"

    def kinds(self, pass_: str) -> dict[str, str]:
        """The signature table's kind of each argument that a pass uses."""
        function = FUNCTIONS.get(self.function(pass_))
        parameters = function.parameters if function else ()
        return {name: kind for name, kind, _ in parameters if kind != "ignored"}

    def draw(self) -> dict[str, Any]:
        """The arguments of all passes, the same every time."""
        rng = np.random.default_rng(zlib.crc32(self.label.encode()))
        arguments = {**self.arguments, **({"gradOutput": self.output} if self.output else {})}
        values = {}
        for name, value in arguments.items():
            if isinstance(value, Same):
                continue
            if isinstance(value, tuple):
                value = noise(rng, value, self.dtype)
            elif callable(value) and isinstance(value := value(rng), np.ndarray):
                value = np.ascontiguousarray(value, self.dtype if value.dtype.kind == "f" else None)
            values[name] = value
        return values | self.from_forward(values, rng)

    def from_forward(self, values: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """What the backward passes read and the case does not give: the forward pass's results."""
        kinds = self.kinds("input") | self.kinds("parameters")
        missing = [n for n, kind in kinds.items() if kind in ("in", "index") and n not in values]
        if not missing or not self.kinds("forward"):
            return {}
        forward = Job(self, "forward", values)
        left = {**values, **forward.written}
        left |= {n: left[same.name] for n, same in self.arguments.items() if isinstance(same, Same)}
        if "gradOutput" in missing:
            left["gradOutput"] = noise(rng, forward.results[0].shape, self.dtype)
        return {name: left[name] for name in missing if name in left}


class Job:
    """One pass of a case, run once and ready to `call` again.

    `written` has what that first call returned, then what it updated in place, by name.
    """

    def __init__(self, case: Case, pass_: str, values: Mapping[str, Any]) -> None:
        self.case, self.pass_, self.values = case, pass_, values
        kinds = case.kinds(pass_)
        outputs = [name for name, kind in kinds.items() if kind in ("out", "out_index")]
        given = {name: values[name] for name in kinds if name in values and name not in outputs}
        updated = {}
        for name in (name for name, kind in kinds.items() if kind == "inout"):
            if given.get(name) is not None:
                updated[name] = given[name].copy()
            elif name in GRADIENTS and values.get(GRADIENTS[name]) is not None:
                updated[name] = np.zeros_like(values[GRADIENTS[name]])
        given |= updated

        function = getattr(thnn_cy, case.function(pass_))
        bound = inspect.signature(function).bind(**given)
        bound.apply_defaults()
        self.call = partial(function, *bound.args, **bound.kwargs)
        returned = self.call()
        written = dict(zip(outputs, returned if len(outputs) > 1 else [returned], strict=False))
        written |= {name: array.copy() for name, array in updated.items()}
        self.written: dict[str, Array] = {n: a for n, a in written.items() if a is not None}
        self.results = tuple(self.written.values())

        unread = case.unread if pass_ == "input" else ()
        moved = [*(value for name, value in given.items() if name not in unread), *self.results]
        self.bytes = sum(array.nbytes for array in moved if isinstance(array, np.ndarray))


def jobs(case: Case) -> Iterator[Job]:
    values = case.draw()
    return (Job(case, pass_, values) for pass_ in case.passes)


@dataclass(frozen=True)
class Family:
    """Cases of one kind: the headline `cases`, and a function that draws a `random` one."""

    name: str
    title: str
    cases: Sequence[Case]
    random: Callable[[np.random.Generator], Case]

    def row(self, job: Job) -> dict[str, Any]:
        """The start of a table's row."""
        return {"family": self.name, "case": job.case.label, "pass": job.pass_}

    def sweep(self, seed: int) -> Iterator[Case]:
        """Random cases without end, none so small that it times the call, or slow to run."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        while True:
            case = self.random(rng)
            shapes = [case.output, *(v for v in case.arguments.values() if isinstance(v, tuple))]
            elements = sum(map(math.prod, shapes))
            # Sizes drawn one by one mostly make small cases, so most of those are passed over.
            fewest = between(rng, 30_000, 3_000_000)
            if min(case.output) > 0 and fewest < elements < 1.6e7 and case.flops < 4e9:
                yield case


def between(rng: np.random.Generator, low: int, high: int) -> int:
    """A size from low to high, with each doubling equally likely."""
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def one_of(rng: np.random.Generator, *choices: int) -> int:
    return int(rng.choice(choices))


def positions(size: int, kernel: int, stride: int, pad: int = 0, dilation: int = 1) -> int:
    return (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1


def per_axis(axes: str, **values: int) -> dict[str, int]:
    """per_axis("WH", k=3) is {"kW": 3, "kH": 3}."""
    return {name + axis: value for name, value in values.items() for axis in axes}


def describe(shape: Shape, **sizes: int) -> str:
    """describe((2, 5), k=3, p=0) is "2x5 k3"."""
    return " ".join(["x".join(map(str, shape)), *(f"{k}{v}" for k, v in sizes.items() if v)])
