"""Time and scratch memory at ten times the batch, and at ten times the height."""

import multiprocessing
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import thnn_cy
from thnn_cy._workloads.case import Case, Shape, jobs
from thnn_cy._workloads.convolution import convolution, local
from thnn_cy._workloads.pooling import max_pooling, subsampling
from thnn_cy._workloads.sampler import flow, sampler
from thnn_cy._workloads.table import Column, Record, duration
from thnn_cy._workloads.timing import race, timer

from ..process import keep_freed_memory, peak_memory, reset_peak_memory, return_freed_memory
from . import Mode

LAYERS: list[tuple[Callable[[Shape], Case], Shape]] = [
    (partial(convolution, planes=64, kernel=3, pad=1), (8, 64, 56, 56)),
    (partial(convolution, planes=64, kernel=7, stride=2, pad=3), (4, 3, 224, 224)),
    (partial(convolution, planes=64, kernel=1), (4, 256, 56, 56)),
    (partial(local, planes=16, kernel=5, pad=2), (32, 16, 25, 25)),
    (partial(max_pooling, kernel=3, stride=2, pad=1), (2, 64, 16, 56, 56)),
    (partial(sampler, warp=flow), (4, 64, 96, 128)),
    (partial(subsampling, kernel=4, stride=2), (2, 8000, 256)),
]


def run_alone(layer: Callable[[Shape], Case], shape: Shape, threads: int) -> Record:
    """All the passes, in a new process. Scratch is its peak memory less that of its arrays."""
    thnn_cy.set_num_threads(threads)
    return_freed_memory()
    before, case = reset_peak_memory(), layer(shape)
    tracemalloc.start()
    passes = list(jobs(case))
    reset_peak_memory()
    tracemalloc.reset_peak()
    for job in passes:
        job.call()
    scratch = peak_memory() - before - tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    keep_freed_memory()
    times = race({job.pass_: timer(job.call) for job in passes}, rounds=3, turn=0.03)
    return {
        "operator": case.operator,
        "case": case.label,
        "time": sum(times.values()),
        "scratch MB": max(scratch, 0) / 1e6,
    }


def measure(options: Namespace) -> Iterator[Record]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for layer, shape in LAYERS:
            usual = pool.apply(run_alone, (layer, shape, options.threads))
            yield usual
            for axis in (0, len(shape) - 2):
                larger = (*shape[:axis], 10 * shape[axis], *shape[axis + 1 :])
                row = pool.apply(run_alone, (layer, larger, options.threads))
                yield {**row, "growth": row["time"] / usual["time"]}


def summary(rows: Sequence[Record]) -> str:
    growth = [row["growth"] for row in rows if "growth" in row]
    return (
        f"Ten times the input takes {min(growth):.1f} to {max(growth):.1f} times as long. "
        f"No call needs more than {max(row['scratch MB'] for row in rows):.0f} MB of scratch."
    )


COLUMNS = [
    Column("operator", 27),
    Column("case", 30),
    Column("time", 10, duration),
    Column("growth", 7, "{:.1f}".format),
    Column("scratch MB", 11, "{:.1f}".format),
]
MODE = Mode(COLUMNS, measure, summary)
