"""What a tiny call costs, and what importing thnn_cy adds to importing NumPy."""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import thnn_cy
from thnn_cy._workloads.case import PASSES, jobs
from thnn_cy._workloads.convolution import convolution, local
from thnn_cy._workloads.pooling import max_pooling, subsampling
from thnn_cy._workloads.sampler import rotated, sampler
from thnn_cy._workloads.table import Column, Record, duration
from thnn_cy._workloads.timing import race, timer

from . import Mode

TINY = [
    replace(convolution((1, 1, 4, 4), 1, 3), passes=PASSES),
    local((1, 1, 4, 4), 1, 3),
    max_pooling((1, 1, 2, 4, 4), 2, stride=2),
    sampler((1, 1, 4, 4), rotated),
    subsampling((4, 4), 2, stride=2),
]
CALL_TARGET, IMPORT_TARGET = 2e-6, 30e-3
IMPORT = "import numpy, timeit; print(timeit.timeit('import thnn_cy', number=1))"


def import_time() -> float:
    folder = Path(thnn_cy.__file__).parent.parent
    command = [sys.executable, "-c", IMPORT]
    return min(float(subprocess.check_output(command, cwd=folder)) for _ in range(5))


def measure(options: Namespace) -> Iterator[Record]:
    for case in TINY:
        for job in jobs(case):
            name = case.function(job.pass_)
            time = race({name: timer(job.call)}, rounds=3, turn=0.01)[name]
            yield {"call": name, "case": case.label, "time": time, "target": CALL_TARGET}
    yield {"call": "import thnn_cy", "time": import_time(), "target": IMPORT_TARGET}


def summary(rows: Sequence[Record]) -> str:
    return f"{sum(row['time'] < row['target'] for row in rows)} of {len(rows)} meet their target."


COLUMNS = [Column("call", 44), Column("case", 20)]
COLUMNS += [Column(name, 10, duration) for name in ("time", "target")]
MODE = Mode(COLUMNS, measure, summary)
