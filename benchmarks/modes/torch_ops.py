"""The functions of thnn_cy.torch in a training loop, in both import orders."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from thnn_cy._workloads.table import Column, Record, duration, figure

from ..compare import OURS
from . import Mode

# Each runs in a new process. A kernel binds to an OpenMP runtime when it is first called.
FIRST = {
    "torch": "import torch",
    "thnn_cy": """
from thnn_cy._workloads.case import jobs
from thnn_cy._workloads.convolution import convolution
for job in jobs(convolution((8, 32, 32, 32), 32, 3)):
    job.call()
""",
}


def measure(options: Namespace) -> Iterator[Record]:
    for first, start in FIRST.items():
        code = f"{start}\nfrom benchmarks.torch_loop import main\nmain({options.threads})"
        rows = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
        for row in rows.splitlines():
            yield {"first": first, **json.loads(row)}


def summary(rows: Sequence[Record]) -> str:
    ratios = [row["ratio"] for row in rows]
    return (
        f"In the loop, the operators run {min(ratios):.2f} to {max(ratios):.2f} times as fast as "
        "PyTorch's best layout."
    )


COLUMNS = [
    Column("first", 8),
    Column("operator", 28),
    Column("case", 26),
    *(Column(name, 12, duration) for name in ("on arrays", OURS, "PyTorch", "at its best")),
    Column("ratio", 7, figure),
    Column("step ratio", 11, figure),
]
MODE = Mode(COLUMNS, measure, summary)
