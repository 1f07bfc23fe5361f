"""Our matrix product, reached as a 1x1 convolution, against NumPy's BLAS."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from thnn_cy._workloads.case import Job, describe
from thnn_cy._workloads.convolution import convolution
from thnn_cy._workloads.table import Column, Record, duration, percent

from ..compare import compare
from ..remote import Peers
from ..targets import TARGETS
from . import Mode

# Rows, depth and columns.
SIZES = [(512, 512, 512), (1024, 1024, 1024), (1500, 1500, 1500), (256, 2304, 3136), (2048,) * 3]
TOLERANCES = {"float32": TARGETS["conv"].tolerance, "float64": TARGETS["conv64"].tolerance}


def measure(options: Namespace) -> Iterator[Record]:
    with closing(Peers(options.threads)) as peers:
        for dtype, tolerance in TOLERANCES.items():
            for rows, depth, columns in SIZES:
                case = convolution((1, depth, 1, columns), rows, 1, dtype=dtype)
                case = replace(case, arguments={**case.arguments, "bias": None})
                job = Job(case, "forward", case.draw())
                ours, times, error = compare(job, ["blas"], peers, options.quick)
                yield {
                    "dtype": dtype,
                    "rows x depth x columns": describe((rows, depth, columns)),
                    "ours": ours,
                    "BLAS": times["BLAS"],
                    "our GFLOP/s": case.flops / ours / 1e9,
                    "of BLAS": times["BLAS"] / ours,
                    "error": error,
                    "correct": error <= tolerance,
                }


def summary(rows: Sequence[Record]) -> str:
    shares = [row["of BLAS"] for row in rows]
    return f"Our product runs at {min(shares):.0%} to {max(shares):.0%} of the BLAS (target 90%)."


COLUMNS = [
    Column("dtype"),
    Column("rows x depth x columns", 22),
    Column("ours", 10, duration),
    Column("BLAS", 10, duration),
    Column("our GFLOP/s", 12, "{:.0f}".format),
    Column("of BLAS", 8, percent),
]
MODE = Mode(COLUMNS, measure, summary)
