"""Every operator that PyTorch has, against PyTorch on the same arrays."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from statistics import geometric_mean

from thnn_cy._workloads import table
from thnn_cy._workloads.case import Case, jobs
from thnn_cy._workloads.table import Column, Record, duration, figure, percent

from ..compare import compare
from ..floor import limits
from ..operators import cases
from ..remote import Peers
from ..report import markdown_table
from . import Mode

LEAST_RATIO, LEAST_FLOOR = 0.95, 0.85  # A case is met if it reaches either.
OPERATOR = Column("operator", 32)
SCORES = [
    OPERATOR,
    Column("mean", 6, figure),
    Column("least", 6, figure),
    Column("its floor", 9, percent),
    Column("verdict"),
]
COLUMNS = [
    OPERATOR,
    Column("case", 28),
    Column("pass"),
    Column("ours", 10, duration),
    Column("PyTorch", 10, duration),
    Column("ratio", 6, figure),
    Column("floor", 6, percent),
]


def select(options: Namespace) -> list[tuple[Case, float]]:
    """The chosen cases, with their tolerances."""
    chosen = []
    for group, case, tolerance in cases():
        named = any(name == group or fnmatchcase(case.operator, name) for name in options.operator)
        passes = tuple(pass_ for pass_ in case.passes if pass_ in options.passes)
        if named and passes and any(text in case.label for text in options.case):
            chosen.append((replace(case, passes=passes), tolerance))
    if not chosen:
        raise ValueError("no case matches these operators, passes and labels")
    return chosen


def measure(options: Namespace) -> Iterator[Record]:
    chosen, machine = select(options), limits(options.quick)
    with closing(Peers(options.threads)) as peers:
        for case, tolerance in chosen:
            for job in jobs(case):
                ours, times, error = compare(job, ["aten"], peers, options.quick, brief=True)
                yield {
                    "operator": case.operator,
                    "case": case.label,
                    "pass": job.pass_,
                    "ours": ours,
                    **times,
                    "ratio": times["PyTorch"] / ours,
                    "floor": machine.floor(case.flops, job.bytes, case.dtype) / ours,
                    "error": error,
                    "correct": error <= tolerance,
                }


def score(rows: Sequence[Record]) -> Record:
    worst = min(rows, key=lambda row: row["ratio"])
    met = all(row["ratio"] >= LEAST_RATIO or row["floor"] >= LEAST_FLOOR for row in rows)
    verdict = "met" if met else "missed"
    return {
        "operator": worst["operator"],
        "mean": geometric_mean(row["ratio"] for row in rows),
        "least": worst["ratio"],
        "its floor": worst["floor"],
        "verdict": verdict if all(row["correct"] for row in rows) else "WRONG",
    }


def scores(rows: Sequence[Record]) -> list[Record]:
    """One for each operator, worst first."""
    names = dict.fromkeys(row["operator"] for row in rows)
    each = [score([row for row in rows if row["operator"] == name]) for name in names]
    return sorted(each, key=lambda record: record["least"])


def overall(rows: Sequence[Record]) -> str:
    each = scores(rows)
    mean = geometric_mean(record["mean"] for record in each)
    met = sum(record["verdict"] == "met" for record in each)
    return (
        f"Geometric mean over {len(each)} operators: {mean:.2f}. {met} of them have every case at "
        f"a ratio of {LEAST_RATIO} or at {LEAST_FLOOR:.0%} of its floor."
    )


def summary(rows: Sequence[Record]) -> str:
    return f"{table.text(SCORES, scores(rows))}\n\n{overall(rows)}\n\n{limits(quick=True)}"


def losses(rows: Sequence[Record]) -> str:
    """The summary, and each pass that PyTorch wins by more than the noise."""
    lost = sorted((row for row in rows if row["ratio"] < LEAST_RATIO), key=lambda row: row["ratio"])
    return f"{overall(rows)}\n\n{markdown_table(COLUMNS, lost)}"


def markdown(rows: Sequence[Record]) -> str:
    parts = markdown_table(SCORES, scores(rows)), overall(rows), markdown_table(COLUMNS, rows)
    return "\n\n".join(parts)


MODE = Mode(COLUMNS, measure, summary, markdown=markdown)
