"""Fits the table of generic/local/choice.pxi, and prints it ready to paste.

It times each algorithm of the locally connected layer on one thread, on the benchmark's random
shapes. A quarter of them are left out of the fit, to show what its choices lose.
"""

import argparse
import itertools
import math
import time
import timeit
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

import thnn_cy
from thnn_cy._core.invoke import latest_report
from thnn_cy._workloads import FAMILIES
from thnn_cy._workloads.case import Array, Case
from thnn_cy.graph.native import engine

DIRECTIONS = ("forward", "backward", "accumulate")
ALGORITHMS = ("samples", "taps", "positions")


class Timing(NamedTuple):
    """Of one position."""

    nanoseconds: float
    work: list[float]


def timings(case: Case) -> Iterator[dict[str, Timing]]:
    """For each direction, the algorithms that suit the case."""
    values = case.draw()
    x, y, weight, bias = (values[name] for name in ("input", "gradOutput", "weight", "bias"))
    if x.ndim == 3:
        x, y, bias = x.mT, y.mT, bias.T
    axes = [(values["dW"], values["padW"], values["padW"])] * (x.ndim - 2)
    for direction, written in zip(DIRECTIONS, (1, 0, 2), strict=True):
        arrays, found = [x, y, weight, bias], {}
        arrays[written] = arrays[written].copy("K")
        for lanes in ALGORITHMS:
            plan = engine("local", x.dtype).KeptLocal(*arrays, axes, direction, lanes)
            run = partial(plan.run, *arrays)
            seconds = min(timeit.repeat(run, timer=time.thread_time, number=1, repeat=2))
            if latest_report()[0] == f"{lanes} in lanes":
                found[lanes] = Timing(1e9 * seconds / math.prod(y.shape[2:]), plan.work)
        yield found


def fit(shapes: list[dict[str, Timing]], lanes: str) -> Array:
    """An algorithm counts for little on the shapes where it is far from the fastest."""
    rows, trusts = [], []
    for found in (found for found in shapes if lanes in found):
        trusts.append(min(each.nanoseconds for each in found.values()) / found[lanes].nanoseconds)
        rows.append(np.multiply(found[lanes].work, trusts[-1] / found[lanes].nanoseconds))
    scales = np.linalg.norm(rows, axis=0)
    costs: Array = nnls(rows / scales, trusts)[0] / scales
    return costs


def loss(found: dict[str, Timing], costs: dict[str, Array]) -> float:
    chosen = min(found, key=lambda lanes: costs[lanes] @ found[lanes].work)
    return found[chosen].nanoseconds / min(each.nanoseconds for each in found.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=80, help="of each rank (default: 80)")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    thnn_cy.set_num_threads(1)
    sweeps = (FAMILIES[name].sweep(options.seed) for name in ("local", "local1d", "local3d"))
    cases = (case for sweep in sweeps for case in itertools.islice(sweep, options.shapes))
    for direction, shapes in zip(
        DIRECTIONS, zip(*(list(timings(case)) for case in cases), strict=True), strict=True
    ):
        fitted = [found for number, found in enumerate(shapes) if number % 4]
        costs = {lanes: fit(fitted, lanes) for lanes in ALGORITHMS}
        print(f"    [  # {direction}")
        for row in costs.values():
            print(f"        [{', '.join(f'{cost:.3g}' for cost in row)}],")
        losses = [loss(found, costs) for found in shapes[::4]]
        print(
            f"    ],  # loses {geometric_mean(losses) - 1:.1%}, and at worst {max(losses) - 1:.0%}"
        )


if __name__ == "__main__":
    main()
