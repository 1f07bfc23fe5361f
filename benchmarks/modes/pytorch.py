"""Unmodified PyTorch models, with thnn_cy.torch.enable() and with the compile back end."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from typing import NamedTuple

import numpy as np

from thnn_cy._workloads import table
from thnn_cy._workloads.table import Column, Record, duration, figure

from ..compare import difference
from ..peers import Array
from ..remote import Peer
from ..report import STATISTICS, grouped, markdown_table, statistics
from ..suites.catalogue import INSIDE_PYTORCH
from ..targets import PYTORCH_TARGETS
from . import Mode

ROUNDS = 3
TURN = 0.3  # A contestant has this many seconds in each round, or one step.
TOLERANCE = 1e-3
# Rounding flips some ReLUs and maxima, so any two float32 gradients of a deep network differ.
GRADIENT_TOLERANCE = 0.1


class Race(NamedTuple):
    """Each contestant is one of `torch_models.WAYS`. The first peer gives the expected answer."""

    ours: str
    peers: tuple[str, ...]
    trains: bool = False


RACES = {
    "inference": Race("switch", ("eager",)),
    "training": Race("switch", ("eager",), trains=True),
    "compile": Race("back end", ("eager", "eager channels-last")),
    "inductor": Race("back end", ("Inductor",)),
    "channels-last": Race("switch channels-last", ("eager channels-last",)),
    "channels-last-training": Race("switch channels-last", ("eager channels-last",), trains=True),
}


def add_options(parser: ArgumentParser) -> None:
    about = f"It takes the suites {' and '.join(INSIDE_PYTORCH)} after the mode, and models by -o."
    parser.add_argument_group("the mode pytorch", about).add_argument(
        "--rows",
        nargs="+",
        choices=RACES,
        default=["inference", "training"],
        metavar="ROW",
        help=f"any of {', '.join(RACES)} (default: the first two, which time the switch)",
    )


def error_of(ours: Sequence[Array], theirs: Sequence[Array]) -> Record:
    """The arrays are the output, and after a training step some of the gradients' elements."""
    error = difference(ours[:1], theirs[:1])
    if len(theirs) == 1:
        return {"error": error, "correct": error <= TOLERANCE}
    gap = float(np.linalg.norm(ours[1] - theirs[1]) / np.linalg.norm(theirs[1]))
    correct = error <= TOLERANCE and gap <= GRADIENT_TOLERANCE
    return {"error": error, "gradients": gap, "correct": correct}


def compete(model: str, rows: Sequence[str], peer: Callable[[str], Peer]) -> Iterator[Record]:
    """These rows all train, or none does. Their contestants alternate, and share the timings."""
    races = {row: RACES[row] for row in rows}
    ways = dict.fromkeys((way for r in races.values() for way in (*r.peers, r.ours)), math.inf)
    answers = {way: peer(way).ask("load", model, races[rows[0]].trains) for way in ways}
    errors = {row: error_of(answers[r.ours], answers[r.peers[0]]) for row, r in races.items()}
    for way in [*ways] * ROUNDS:
        ways[way] = min(ways[way], peer(way).ask("time", TURN))
    for row, race in races.items():
        best = min(race.peers, key=ways.__getitem__)
        ours, theirs = ways[race.ours], ways[best]
        times = {"ours": ours, "theirs": theirs, "ratio": theirs / ours}
        yield {"row": row, "model": model, "against": best, **times, **errors[row]}


def measure(options: Namespace) -> Iterator[Record]:
    if unknown := set(options.sources) - set(INSIDE_PYTORCH):
        raise ValueError(f"the mode pytorch has no suite {unknown.pop()}")
    named = options.operator != ["*"]
    suites = options.sources or (INSIDE_PYTORCH if named else ["default"])
    models = [name for suite in suites for name in INSIDE_PYTORCH[suite]]
    running: dict[str, Peer] = {}
    with ExitStack() as stack:

        def peer(way: str) -> Peer:
            if way not in running:
                started = Peer(way, options.threads, "benchmarks.torch_models")
                running[way] = stack.enter_context(closing(started))
            return running[way]

        for trains in False, True:
            rows = [row for row in options.rows if RACES[row].trains == trains]
            for model in models if rows else []:
                if any(fnmatch(model, pattern) for pattern in options.operator):
                    yield from compete(model, rows, peer)


def score(name: str, rows: Sequence[Record]) -> Record:
    found = statistics(rows)
    if name not in PYTORCH_TARGETS:
        return {"row": name, **found}
    mean, least = PYTORCH_TARGETS[name]
    met = found["mean"] >= mean and found["least"] >= least
    return {"row": name, **found, "target": f"{mean}, {least}: {'met' if met else 'missed'}"}


def summary(
    rows: Sequence[Record], text: Callable[[Sequence[Column], Iterable[Record]], str] = table.text
) -> str:
    groups = grouped((row for row in rows if row["correct"]), lambda row: row["row"])
    return text([COLUMNS[0], *STATISTICS, Column("target")], map(score, groups, groups.values()))


def ratio_table(rows: Sequence[Record]) -> str:
    """A line for each model, and then one for each row's statistics."""
    models = grouped(rows, lambda row: row["model"])
    ratios = [
        {"model": name, **{r["row"]: r["ratio"] for r in own}} for name, own in models.items()
    ]
    columns = [Column(name, show=figure) for name in grouped(rows, lambda row: row["row"])]
    return (
        f"{markdown_table([Column('model'), *columns], ratios)}\n\n{summary(rows, markdown_table)}"
    )


def markdown(rows: Sequence[Record]) -> str:
    return f"{markdown_table(COLUMNS, rows)}\n\n{summary(rows, markdown_table)}"


COLUMNS = [
    Column("row", 22),
    Column("model", 15),
    *(Column(name, 11, duration) for name in ("ours", "theirs")),
    Column("ratio", 6, figure),
    *(Column(name, 9, "{:.0e}".format) for name in ("error", "gradients")),
    Column("against"),
]
MODE = Mode(COLUMNS, measure, summary, markdown=markdown)
