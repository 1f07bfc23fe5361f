"""One module per mode, each with a `MODE` and a one-line docstring for --help."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from thnn_cy._workloads.table import Column, Record


class Mode(NamedTuple):
    """`measure` yields the table's rows; one whose result is wrong has "correct" false.

    `badness` orders the rows of a random sweep, and `markdown` replaces the plain table.
    """

    columns: Sequence[Column]
    measure: Callable[[Namespace], Iterator[Record]]
    summary: Callable[[Sequence[Record]], str]
    badness: Callable[[Record], float] | None = None
    markdown: Callable[[Sequence[Record]], str] | None = None
    plot: Callable[[Sequence[Record], Path], None] | None = None
