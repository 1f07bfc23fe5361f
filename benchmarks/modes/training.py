"""3x3 convolution on a network's activations and gradients, against Gaussian noise."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np

from thnn_cy import use_convolution
from thnn_cy._workloads.case import Job, jobs
from thnn_cy._workloads.convolution import CONVOLUTION_3X3, convolution
from thnn_cy._workloads.table import WORKLOAD, Column, Record, duration, figure, percent
from thnn_cy._workloads.timing import race, timer

from ..compare import difference
from ..patches import train
from ..process import settle
from ..targets import TARGETS
from . import Mode


def measure(options: Namespace) -> Iterator[Record]:
    layers = train()
    settle()
    for layer in layers:
        case = convolution(layer["input"].shape, len(layer["weight"]), 3, pad=1)
        zeros = {
            f"{name} zeros": float(np.mean(layer[name] == 0)) for name in ("input", "gradOutput")
        }
        for noise in jobs(case):
            real = Job(case, noise.pass_, {**noise.values, **layer})
            with use_convolution("mm"):
                error = difference(real.results, Job(case, real.pass_, real.values).results)
            times = race({"noise": timer(noise.call), "real": timer(real.call)}, 4, turn=0.015)
            check = {"error": error, "correct": error <= TARGETS["conv3x3"].tolerance}
            cost = {"real/noise": times["real"] / times["noise"]}
            yield CONVOLUTION_3X3.row(real) | zeros | times | cost | check


def summary(rows: Sequence[Record]) -> str:
    costs = [row["real/noise"] for row in rows]
    return f"Training data takes {min(costs):.2f} to {max(costs):.2f} times as long as noise."


COLUMNS = [
    *WORKLOAD[1:],
    Column("input zeros", 11, percent),
    Column("gradOutput zeros", 17, percent),
    Column("noise", 10, duration),
    Column("real", 10, duration),
    Column("real/noise", 11, figure),
]
MODE = Mode(COLUMNS, measure, summary)
