"""Prints records as a table, a line at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Record = Mapping[str, Any]


class Column(NamedTuple):
    """`name` is the heading and the records' key. Text goes left, and figures right."""

    name: str
    width: int = 10
    show: Callable[[Any], str] = str

    def cell(self, record: Record) -> str:
        return self.show(record[self.name]) if self.name in record else ""

    def pad(self, text: str) -> str:
        return text.ljust(self.width) if self.show is str else text.rjust(self.width)


def duration(seconds: float) -> str:
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    return f"{seconds * 1e6:.{1 if seconds >= 1e-5 else 2}f} us"


figure = "{:.2f}".format
percent = "{:.0%}".format
WORKLOAD = [Column("family", 8), Column("case", 30), Column("pass")]


def heading(columns: Sequence[Column]) -> str:
    return " ".join(column.pad(column.name) for column in columns).rstrip()


def line(columns: Sequence[Column], record: Record) -> str:
    return " ".join(column.pad(column.cell(record)) for column in columns).rstrip()


def text(columns: Sequence[Column], records: Iterable[Record]) -> str:
    return "\n".join([heading(columns), *(line(columns, record) for record in records)])
