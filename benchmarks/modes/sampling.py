"""The grid sampler's options beside PyTorch, and warping a photograph beside OpenCV."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from thnn_cy._workloads.table import Column, Record, duration, figure

from ..report import markdown_table
from . import Mode


def measure(options: Namespace) -> Iterator[Record]:
    code = f"from benchmarks.sampling import main; main({options.threads})"
    rows = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    return map(json.loads, rows.splitlines())


def summary(rows: Sequence[Record]) -> str:
    ratios = [row["ratio"] for row in rows]
    return f"On NumPy arrays, {min(ratios):.2f} to {max(ratios):.2f} times as fast as the peer."


def table(rows: Sequence[Record]) -> str:
    return markdown_table(MODE.columns, rows)


COLUMNS = [Column("feature", 21), Column("case", 24), Column("pass", 9)]
COLUMNS += [Column(name, 11, duration) for name in ("NumPy", "layer", "in PyTorch", "peer")]
MODE = Mode([*COLUMNS, Column("ratio", 7, figure)], measure, summary)
