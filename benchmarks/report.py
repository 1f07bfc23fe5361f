"""Sums up measured rows, and sets tables as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, median
from typing import TypeVar

from thnn_cy._workloads.table import Column, Record, figure

Key = TypeVar("Key")

# A contender's name starts with its library's, as in "PyTorch channels-last".
LIBRARIES = ("PyTorch", "ONNX Runtime", "OpenVINO", "MNN", "ncnn", "OpenCV")
STATISTICS = [Column(name, 7, figure) for name in ("mean", "median", "least")]


def grouped(rows: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def peers_of(rows: Sequence[Record]) -> str:
    """The libraries that ran. One that missed some rows has a count, as in "OpenCV (3 of 5)"."""
    names = []
    for library in LIBRARIES:
        count = sum(any(name.startswith(library) for name in row["peer times"]) for row in rows)
        if count:
            names.append(library if count == len(rows) else f"{library} ({count} of {len(rows)})")
    return ", ".join(names)


def statistics(rows: Sequence[Record]) -> dict[str, float]:
    ratios = [row["ratio"] for row in rows]
    return {"mean": geometric_mean(ratios), "median": median(ratios), "least": min(ratios)}


def markdown_table(columns: Sequence[Column], records: Iterable[Record]) -> str:
    rows = [
        [column.name for column in columns],
        ["---" if column.show is str else "--:" for column in columns],
        *([column.cell(record) for column in columns] for record in records),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
