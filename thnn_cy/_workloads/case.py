"""What a workload is: an operator, its arguments, and the work that a pass does."""

import inspect
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import thnn_cy

Array = NDArray[Any]
Shape = tuple[int, ...]

VERBS = {"forward": "updateOutput", "input": "updateGradInput", "parameters": "accGradParameters"}
PASSES = tuple(VERBS)
GRADIENTS = {"gradWeight": "weight", "gradBias": "bias"}
NOISE_PERIOD = 1_000_003  # Repeating is far quicker than drawing; a prime lines up with no axis.


@dataclass(frozen=True)
class Case:
    """One operator on one shape.

    `arguments` has THNN's names. A tuple stands for Gaussian noise of that shape, and a function
    draws its array from a generator. `flops` counts one pass as the textbook does it.
    """

    operator: str
    label: str
    arguments: Mapping[str, Any]
    output: Shape
    flops: float
    passes: tuple[str, ...] = PASSES
    dtype: str = "float32"
    input_gradient_reads_input: bool = False

    def draw(self) -> dict[str, Any]:
        """The arguments of all passes, the same every time."""
        rng = np.random.default_rng(zlib.crc32(self.label.encode()))
        values = {}
        for name, value in {**self.arguments, "gradOutput": self.output}.items():
            if isinstance(value, tuple):
                noise = rng.standard_normal(min(math.prod(value), NOISE_PERIOD), np.float32)
                value = np.resize(noise.astype(self.dtype), value)
            elif callable(value):
                value = np.ascontiguousarray(value(rng), self.dtype)
            values[name] = value
        return values


class Job:
    """One pass of a case, run once for its `results` and ready to `call` again."""

    def __init__(self, case: Case, pass_: str, values: Mapping[str, Any]) -> None:
        self.case, self.pass_, self.values = case, pass_, values
        function = getattr(thnn_cy, f"{case.operator}_{VERBS[pass_]}")
        signature = inspect.signature(function)
        given = {name: values[name] for name in signature.parameters if name in values}
        if pass_ != "forward" and "indices" in signature.parameters:
            given["indices"] = Job(case, "forward", values).results[1]
        sums = {
            name: np.zeros_like(values[parameter])
            for name, parameter in GRADIENTS.items()
            if name in signature.parameters
        }
        bound = signature.bind(**given, **sums)
        bound.apply_defaults()
        self.call = partial(function, *bound.args, **bound.kwargs)

        returned = self.call()
        if sums:
            returned = tuple(gradient.copy() for gradient in sums.values())
        self.results: tuple[Array, ...] = returned if isinstance(returned, tuple) else (returned,)

        if pass_ == "input" and not case.input_gradient_reads_input:
            del given["input"]
        moved = [*given.values(), *sums.values(), *self.results]
        self.bytes = sum(array.nbytes for array in moved if isinstance(array, np.ndarray))


def jobs(case: Case) -> Iterator[Job]:
    values = case.draw()
    return (Job(case, pass_, values) for pass_ in case.passes)


@dataclass(frozen=True)
class Family:
    """Cases that share a speed target: the ratios' geometric `mean` and their `least`.

    `tolerance` bounds the difference from a peer, as a share of the largest result.
    """

    name: str
    title: str
    mean: float
    least: float
    cases: Sequence[Case]
    random: Callable[[np.random.Generator], Case]
    tolerance: float = 1e-4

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
