"""Fits a table of generic/conv/costs.pxi to this machine and its instruction set.

    python -m benchmarks.fit_costs

times each convolution algorithm on random layers, on one thread, and prints the table that fits
best. It then judges the built table and the new one on layers that the fit has not seen. The times
are saved, so that changed features can be fitted at once. Delete them after changing a kernel.
"""

import argparse
import json
import math
import textwrap
import time
import timeit
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

import thnn_cy
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._core.invoke import latest_report
from thnn_cy._workloads.case import PASSES, Case, Job, between, jobs, one_of, positions
from thnn_cy._workloads.convolution import OTHER_WINDOWS, random_layer, random_planes

from .operators.convolutions import convolution
from .process import keep_freed_memory

KEPT = "kept"  # A fourth pass: forward, with a constant weight and channels-last arrays.
DIRECTIONS = dict(
    zip([*PASSES, KEPT], ["forward", "backward", "parameters", "forward"], strict=True)
)
WINDOWS = [*OTHER_WINDOWS, *[(3, 1)] * 8, (2, 2), (4, 2)]
ROUNDS = 3
HELD_OUT = 4  # One layer in this many is kept from the fit.

Costs = Mapping[str, float]


class Layer(NamedTuple):
    input: Sequence[int]
    planes: int
    kernel: int
    stride: int
    pad: int
    dilation: int
    dtype: str

    def case(self) -> Case:
        kind = "Spatial" if len(self.input) == 4 else "Volumetric"
        case = convolution(f"{kind}DilatedConvolution", tuple(self.input), *self[1:-1])
        return replace(case, dtype=self.dtype)

    def output(self) -> list[int]:
        return [self.input[0], self.planes, *(positions(n, *self[2:-1]) for n in self.input[2:])]


class Timing(NamedTuple):
    """One algorithm on one pass of a layer."""

    counts: Mapping[str, float]
    nanoseconds: float

    def estimate(self, costs: Costs) -> float:
        return sum(count * costs[name] for name, count in self.counts.items())


def random_layers(seed: int) -> Iterator[Layer]:
    """The layers of the benchmarks' sweeps, some dilated, thin or with a third axis."""
    rng = np.random.default_rng(seed)
    while True:
        drawn = random_layer(rng, WINDOWS).arguments
        input, planes, kernel = drawn["input"], drawn["weight"][0], drawn["kW"]
        if rng.random() < 0.15 and kernel <= 4:
            input = (*input[:2], between(rng, 4, 16), *input[2:])
        if rng.random() < 0.1:
            planes = random_planes(rng, 32)
        if rng.random() < 0.2 and kernel == 3:  # Few planes on wide rows.
            planes = between(rng, 1, 8)
            input = (1, between(rng, 1, 8), *input[2:-1], between(rng, 64, 256))
        dilation = one_of(rng, 2, 2, 4) if rng.random() < 0.12 else 1
        dtype = "float64" if rng.random() < 0.25 else "float32"
        layer = Layer(input, planes, kernel, drawn["dW"], drawn["padW"] * dilation, dilation, dtype)
        elements = math.prod(input) + math.prod(layer.output())
        if min(layer.output()) > 0 and elements < 6e6 and 3e4 < layer.case().flops < 2e9:
            yield layer


def time_algorithms(job: Job) -> dict[str, float]:
    """Nanoseconds by the name that forces each algorithm, unless a guard falls back from it."""
    seconds: dict[str, float] = {}
    timer = timeit.Timer(job.call, timer=time.thread_time)
    calls = math.ceil(2e-4 / timer.timeit(1))
    for _ in range(ROUNDS):
        for name in ALGORITHMS[1:]:
            with thnn_cy.use_convolution(name):
                taken = timer.timeit(calls) / calls
            if not latest_report()[1]:
                seconds[name] = min(taken, seconds.get(name, math.inf))
    return {name: round(taken * 1e9) for name, taken in seconds.items()}


def engine(dtype: str) -> Any:
    return import_module(f"thnn_cy._{'float' if dtype == 'float32' else 'double'}.convolution")


def operator_of(layer: Layer, pass_: str, weight: np.ndarray[Any, Any]) -> Any:
    window = {"stride": layer.stride, "dilation": layer.dilation}
    window |= {"pad": layer.pad, "pad_end": layer.pad}
    # A backward pass has to be told how much of the input the last window leaves over.
    span = layer.dilation * (layer.kernel - 1) + 1
    left_over = [(n + 2 * layer.pad - span) % layer.stride for n in layer.input[2:]]
    return engine(layer.dtype).KeptConvolution(
        DIRECTIONS[pass_], weight, adjustment=left_over, **window
    )


def arrays_of(layer: Layer, pass_: str) -> list[np.ndarray[Any, Any]]:
    """The source and the target."""
    shapes = [layer.output(), layer.input] if pass_ == "input" else [layer.input, layer.output()]
    if pass_ != KEPT:
        return [np.empty(shape, layer.dtype) for shape in shapes]
    return [np.moveaxis(np.empty((n, *size, c), layer.dtype), -1, 1) for n, c, *size in shapes]


def time_kept_plan(layer: Layer) -> dict[str, float]:
    """Winograd's alone works on channels-last arrays without copies, which have no features."""
    rng = np.random.default_rng(0)
    weight = rng.normal(size=layer.case().arguments["weight"]).astype(layer.dtype)
    source, target = arrays_of(layer, KEPT)
    source[...] = rng.normal(size=source.shape)
    plan = operator_of(layer, KEPT, weight).reshape(source, target, algorithm="winograd")
    if plan.algorithm != "winograd":
        return {}
    timer = timeit.Timer(lambda: plan.run(source, target), timer=time.thread_time)
    return {"winograd": round(min(timer.repeat(ROUNDS + 1, 1)) * 1e9)}


def timings_of(layer: Layer, pass_: str, nanoseconds: Mapping[str, float]) -> list[Timing]:
    """Joins the times to the features that the built engine counts."""
    operator = operator_of(layer, pass_, np.empty(layer.case().arguments["weight"], layer.dtype))
    features = operator.features(*arrays_of(layer, pass_), constant_weight=pass_ == KEPT)
    return [Timing(features[name], nanoseconds[name]) for name in features if name in nanoseconds]


def fit(timings: Sequence[Timing]) -> dict[str, float]:
    """The costs, none negative, with the least sum of squared relative errors."""
    names = list(timings[0].counts)
    # The last column is the call's own time, which no choice depends on.
    counts = np.array([[*(t.counts[name] for name in names), 1] for t in timings])
    shares = counts / np.array([[t.nanoseconds] for t in timings])
    scales = np.linalg.norm(shares, axis=0) + np.finfo(float).tiny
    costs = nnls(shares / scales, np.ones(len(timings)))[0] / scales
    return {name: float(f"{cost:.3g}") for name, cost in zip(names, costs[:-1], strict=True)}


def slowdown(rivals: Sequence[Timing], costs: Costs) -> float:
    """The time of the algorithm that the costs choose, over that of the fastest."""
    chosen = min(rivals, key=lambda timing: timing.estimate(costs))
    return chosen.nanoseconds / min(timing.nanoseconds for timing in rivals)


def verdict(passes: Sequence[Sequence[Timing]], costs: Costs) -> str:
    ratios = np.array([slowdown(rivals, costs) for rivals in passes])
    return (
        f"mean {np.exp(np.log(ratios).mean()):.3f}, worst {ratios.max():.2f}, "
        f"within 10% in {(ratios <= 1.1).mean():.0%} of {len(ratios)} passes"
    )


def table(costs: Costs) -> str:
    entries = " ".join(f"{name}={cost:g}," for name, cost in costs.items())
    lines = textwrap.indent(textwrap.fill(entries, 96), "    ")
    name = "AVX512_COSTS" if thnn_cy.get_isa() == "avx512" else "COSTS"
    return f"cdef Features {name} = Features(\n{lines}\n)"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.fit_costs",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--layers", type=int, default=600, help="how many to time (default: %(default)s)")
    add("--seed", type=int, default=0)
    add("--times", type=Path, default=Path("build/benchmarks/fit_costs.json"), metavar="FILE")
    options = parser.parse_args()
    if not options.times.exists():
        options.times.parent.mkdir(parents=True, exist_ok=True)
        keep_freed_memory()
        thnn_cy.set_num_threads(1)
        records = [
            [
                layer,
                {job.pass_: time_algorithms(job) for job in jobs(layer.case())}
                | {KEPT: time_kept_plan(layer)},
            ]
            for layer in islice(random_layers(options.seed), options.layers)
        ]
        options.times.write_text(json.dumps(records))

    fitted: list[Timing] = []
    held_out: list[list[Timing]] = []
    for number, (layer, passes) in enumerate(json.loads(options.times.read_text())):
        for pass_, nanoseconds in passes.items():
            rivals = timings_of(Layer(*layer), pass_, nanoseconds)
            if number % HELD_OUT:
                fitted += rivals
            elif pass_ != KEPT:
                held_out.append(rivals)
    costs = fit(fitted)
    print(table(costs), "\n\nThe chosen algorithm's time over the fastest one's, on other layers:")
    print("  built table:", verdict(held_out, engine("float32").costs()))
    print("  this table: ", verdict(held_out, costs))


if __name__ == "__main__":
    main()
