"""Counts the calls that were served, and those that were left to PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..._workloads import table

MOST_ROWS = 1000  # Beyond so many, the calls of an operator share a row for each outcome.


class Row(NamedTuple):
    """`reason` tells why PyTorch ran these calls, and is None if thnn_cy did."""

    operator: str
    shapes: str
    calls: int
    reason: str | None

    @property
    def served(self) -> bool:
        return self.reason is None


class Report(list[Row]):
    """A list of rows that prints as a table."""

    def __repr__(self) -> str:
        records = [
            {
                **row._asdict(),
                "outcome": f"left to PyTorch: {row.reason}" if row.reason else "served",
            }
            for row in self
        ]
        width = {
            name: max(len(str(record[name])) for record in [{name: name}, *records])
            for name in ("operator", "shapes", "calls")
        }
        columns = [table.Column(name, width[name]) for name in ("operator", "shapes")]
        columns += [table.Column("calls", width["calls"], "{}".format), table.Column("outcome")]
        served, calls = sum(row.calls for row in self if row.served), sum(row.calls for row in self)
        return f"{table.text(columns, records)}\nthnn_cy served {served} of {calls} calls."


Subject = tuple[str, str, str | None]  # A row's operator, shapes and reason.
tallies: dict[Subject, int] = {}


def subject_of(operator: str, arguments: Sequence[object], reason: str | None) -> Subject:
    tensors = [each for each in arguments if isinstance(each, Tensor) and each.ndim > 1]
    shapes = ", ".join("x".join(map(str, tensor.shape)) for tensor in tensors)
    return operator.lstrip("_"), shapes, reason


def count(subject: Subject) -> None:
    if subject not in tallies and len(tallies) >= MOST_ROWS:
        subject = subject[0], "others", subject[2]
    tallies[subject] = tallies.get(subject, 0) + 1


def report(reset: bool = False) -> Report:
    """The calls that the switch has seen, by operator, shapes and outcome.

    With `reset`, the next report starts from here.
    """
    counted = tallies.copy()
    if reset:
        tallies.clear()
    return Report(Row(name, shapes, n, reason) for (name, shapes, reason), n in counted.items())
