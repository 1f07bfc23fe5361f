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


def ratios(rows: Sequence[Record], interface: str) -> str:
    """The least and the greatest."""
    found = [row["peer"] / row[interface] for row in rows if row.get(interface)]
    return f"{min(found):.2f} to {max(found):.2f}" if found else ""


def table(rows: Sequence[Record]) -> str:
    """One row for each feature, with the range of its ratios through each interface."""
    records = []
    for feature in dict.fromkeys(row["feature"] for row in rows):
        own = [row for row in rows if row["feature"] == feature]
        passes = {
            name: ratios([row for row in own if row["pass"] == name], "NumPy")
            for name in ("forward", "backward")
        }
        others = {name: ratios(own, name) for name in ("layer", "in PyTorch")}
        records.append({"feature": feature, **passes, **others})
    return markdown_table([Column(name, 14) for name in records[0]], records)


COLUMNS = [Column("feature", 21), Column("case", 24), Column("pass", 9)]
COLUMNS += [Column(name, 11, duration) for name in ("NumPy", "layer", "in PyTorch", "peer")]
MODE = Mode([*COLUMNS, Column("ratio", 7, figure)], measure, summary)
