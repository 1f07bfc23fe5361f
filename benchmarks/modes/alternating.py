"""A loop that alternates our calls with NumPy's matrix products, against the two apart."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from thnn_cy._workloads.case import Job
from thnn_cy._workloads.convolution import convolution, local
from thnn_cy._workloads.pooling import max_pooling
from thnn_cy._workloads.sampler import rotated, sampler
from thnn_cy._workloads.table import Column, Record, duration, figure
from thnn_cy._workloads.timing import race, timer_inside

from ..process import settle
from . import Mode

# A case, and the side of the matrices that it alternates with.
PAIRS = [
    (convolution((1, 32, 28, 28), 32, 3, pad=1), 200),
    (convolution((8, 64, 28, 28), 64, 3, pad=1), 512),
    (convolution((16, 64, 56, 56), 64, 3, pad=1), 1024),
    (local((32, 16, 25, 25), 16, 5), 512),
    (max_pooling((2, 32, 8, 56, 56), 2, stride=2), 384),
    (sampler((8, 3, 128, 128), rotated), 256),
]
STEPS = 10  # Timed together, so that a stall in every few steps counts.


@contextmanager
def quiet_start() -> Iterator[None]:
    settle()
    yield


def loop(calls: Sequence[Callable[[], object]]) -> None:
    for _ in range(STEPS):
        for call in calls:
            call()


def measure(options: Namespace) -> Iterator[Record]:
    with threadpool_limits(options.threads, "blas"):
        for case, side in PAIRS:
            ours = Job(case, "forward", case.draw()).call
            product = partial(np.matmul, *np.ones((2, side, side), np.float32))
            loops = {"ours": [ours], "NumPy": [product], "alternating": [ours, product]}
            timers = {k: timer_inside(quiet_start, partial(loop, v)) for k, v in loops.items()}
            times = {k: t / STEPS for k, t in race(timers, rounds=2, turn=0.1).items()}
            cost = times["alternating"] / (times["ours"] + times["NumPy"])
            labels = {"operator": case.operator, "case": case.label, "matrices": f"{side}x{side}"}
            yield {**labels, **times, "over apart": cost}


def summary(rows: Sequence[Record]) -> str:
    costs = [row["over apart"] for row in rows]
    return f"Alternating takes {min(costs):.2f} to {max(costs):.2f} times as long as the two apart."


COLUMNS = [
    Column("operator", 28),
    Column("case", 26),
    Column("matrices"),
    *(Column(name, 11, duration) for name in ("ours", "NumPy", "alternating")),
    Column("over apart", 11, figure),
]
MODE = Mode(COLUMNS, measure, summary)
