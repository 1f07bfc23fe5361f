"""ONNX files against every peer: a suite or any folder. For one model, also each step."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from thnn_cy._workloads import table
from thnn_cy._workloads.selection import positive
from thnn_cy._workloads.table import Column, Record, duration, figure, percent
from thnn_cy.graph.program import Timing

from ..compare import OURS, ranking
from ..contest import REFERENCE, TOLERANCE, Outcome, compete
from ..floor import Limits, limits
from ..report import STATISTICS, grouped, markdown_table, peers_of, statistics
from ..suites.catalogue import SUITES
from ..suites.collect import collect
from ..targets import MODEL_TARGETS, MOST_MEMORY, MOST_START
from . import Mode

Table = Callable[[Sequence[Column], Iterable[Record]], str]
HELP = """\
A folder may have a manifest.json: a list of objects with a "name", and perhaps
a "kind" and "inputs". An input has a "name", a "shape", and perhaps a "dtype"
and a "range" or a "value". PyTorch takes part where a traced NAME.pt lies
beside NAME.onnx. In the table, "start" is the time of loading and a first call,
and "memory" their peak, each as a multiple of ONNX Runtime's."""


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the mode models", HELP).add_argument
    add(
        "sources",
        nargs="*",
        metavar="FOLDER",
        help=f"folders of ONNX files, or the suites {' and '.join(SUITES)}, right after the mode",
    )
    add("--batch", type=positive, default=1, help="leaves out the models that cannot take it")
    add(
        "--free",
        nargs="+",
        type=positive,
        default=[224],
        metavar="LENGTH",
        help="of an input's free axes after the first, if no manifest has it (default: 224)",
    )


def step_row(step: Timing, machine: Limits) -> Record:
    return {
        "step": step.label[-36:],
        "operator": step.operator,
        "algorithm": step.algorithm,
        "shapes": " ".join("x".join(map(str, s)) for s in (*step.inputs, "→", step.output)),
        "time": step.seconds,
        "floor": machine.floor(2 * step.multiply_adds, max(step.bytes, 1), "float32"),
        "flops": 2 * step.multiply_adds,
    }


def figures(outcome: Outcome) -> dict[str, Any]:
    """What a model's row says beside its name. Without the reference, there is nothing to check."""
    peers = outcome.peer_times
    row: dict[str, Any] = {"peers": ranking(peers), "peer times": peers, "costs": outcome.costs}
    row |= {"errors": outcome.errors, "failures": outcome.failures}
    if REFERENCE not in outcome.costs:
        return row
    row["error"] = outcome.errors[OURS] if OURS in outcome.times else float("inf")
    row["correct"] = row["error"] <= TOLERANCE
    if OURS in outcome.times and peers:
        ours, theirs = outcome.costs[OURS], outcome.costs[REFERENCE]
        row |= {cost: ours[cost] / theirs[cost] for cost in ("start", "memory") if theirs[cost]}
        row |= {"ours": outcome.times[OURS], "ratio": min(peers.values()) / outcome.times[OURS]}
    return row


def measure(options: Namespace) -> Iterator[Record]:
    from google.protobuf.message import DecodeError

    from ..suites.describe import describe  # The other modes do without the package onnx.

    if options.algorithm != "auto":
        raise ValueError("the mode models cannot force an algorithm")
    entries = collect(
        options.sources or ["default"],
        lambda name: any(fnmatch(name, pattern) for pattern in options.operator),
    )
    for entry in entries:
        try:
            model = describe(entry, options.batch, options.free)
        except (DecodeError, OSError, ValueError) as error:
            yield {"model": entry.path.stem, "failures": {"the file": str(error)}}
            continue
        if model is None:
            yield {"model": entry.path.stem, "failures": {"the file": "its batch size is fixed"}}
            continue
        outcome = compete(model, options.threads, options.quick, with_steps=len(entries) == 1)
        row = {"model": entry.path.stem, "kind": model.kind, **figures(outcome)}
        if outcome.steps:
            machine = limits(options.quick)
            row["steps"] = [step_row(step, machine) for step in outcome.steps]
        yield row


def score(kind: str, rows: Sequence[Record]) -> Record:
    found = statistics(rows)
    record: dict[str, Any] = {"kind": kind, "models": len(rows), **found, "peers": peers_of(rows)}
    if kind in MODEL_TARGETS:
        mean, least = MODEL_TARGETS[kind]
        met = found["mean"] >= mean and found["least"] >= least
        record["target"] = f"{mean}, {least}: {'met' if met else 'missed'}"
    return record


def timed(rows: Sequence[Record]) -> list[Record]:
    return [row for row in rows if "ratio" in row and row["correct"]]


def score_table(rows: Sequence[Record], text: Table = markdown_table) -> str:
    kinds = grouped(timed(rows), lambda row: row["kind"])
    return text(SCORES, [score(kind, own) for kind, own in kinds.items()])


def headline_table(rows: Sequence[Record]) -> str:
    """The scores without the targets, which mean little to a user."""
    columns = [column for column in SCORES if column.name != "target"]
    return score_table(rows, lambda _, scores: markdown_table(columns, scores))


def totals(steps: Sequence[Record], **names: str) -> Record:
    time, floor, flops = (sum(step[name] for step in steps) for name in ("time", "floor", "flops"))
    rates = {"of floor": floor / time, "GFLOP/s": flops / time / 1e9} if time else {}
    return {**names, "steps": len(steps), "time": time, "floor": floor, **rates}


def step_tables(steps: Sequence[Record], text: Table) -> list[str]:
    groups = grouped(steps, lambda step: step["algorithm"])
    sums = [totals(own, algorithm=algorithm) for algorithm, own in groups.items()]
    sums = [*sorted(sums, key=lambda sum_: -sum_["time"]), totals(steps, algorithm="all")]
    step, algorithm, operator = (
        Column(name, max(len(name), *(len(step[name]) for step in steps)))
        for name in ("step", "algorithm", "operator")
    )
    each = [{**step, **totals([step])} for step in steps]
    return [
        text([step, *RATES, algorithm, operator, Column("shapes")], each),
        text([algorithm, Column("steps", 5, "{}".format), *RATES], sums),
    ]


def cost_line(rows: Sequence[Record], cost: str, subject: str, most: float) -> str:
    shares = {row["model"]: row[cost] for row in rows if cost in row}
    if not shares:
        return f"{subject}: not measured."
    over = ", ".join(name for name, share in shares.items() if share > most)
    span = f"{min(shares.values()):.2f} to {max(shares.values()):.2f} times ONNX Runtime's"
    return f"{subject}: {span}. Over the limit of {most}: {over or 'none'}."


def summary(rows: Sequence[Record], text: Table = table.text) -> str:
    parts = step_tables(rows[0]["steps"], text) if "steps" in rows[0] else []
    if right := timed(rows):
        start = cost_line(right, "start", "Loading and a first call", MOST_START)
        memory = cost_line(right, "memory", "Peak memory", MOST_MEMORY)
        parts += [score_table(right, text), f"{start}\n{memory}"]
    failures = [
        f"- {row['model']}, {name}: {reason}"
        for row in rows
        for name, reason in row["failures"].items()
    ]
    if failures:
        parts.append("\n".join(["Not counted:", *failures]))
    return "\n\n".join(parts)


def model_table(rows: Sequence[Record]) -> str:
    fastest = ({**row, "fastest peer": row.get("peers", "").partition(",")[0]} for row in rows)
    return markdown_table([*COLUMNS, Column("fastest peer")], fastest)


def markdown(rows: Sequence[Record]) -> str:
    return f"{model_table(rows)}\n\n{summary(rows, markdown_table)}"


def plot(rows: Sequence[Record], path: Path) -> None:
    """A bar for each model, which starts at the fastest peer's speed."""
    from matplotlib.figure import Figure

    picture = Figure((8, 1 + 0.2 * len(rows)), layout="constrained")
    axes = picture.subplots()
    ranked = sorted(timed(rows), key=lambda row: row["ratio"])
    for kind, own in grouped(ranked, lambda row: row["kind"]).items():
        widths = [row["ratio"] - 1 for row in own]
        bars = axes.barh([row["model"] for row in own], widths, left=1, label=kind)
        peers = (min(row["peer times"], key=row["peer times"].get) for row in own)
        labels = [f"{row['ratio']:.2f}, {peer}" for row, peer in zip(own, peers, strict=True)]
        axes.bar_label(bars, labels, padding=3, size=8)
    axes.axvline(1, color="black", lw=1)
    axes.margins(0.25, 0.01)
    axes.set_xlabel("the fastest peer's time over ours")
    axes.tick_params(labelsize=8)
    if ranked:
        axes.legend(loc="lower right", frameon=False)
    picture.savefig(path, dpi=100)


COLUMNS = [
    Column("model", 15),
    Column("kind", 6),
    Column("ours", 11, duration),
    *(Column(name, 6, figure) for name in ("ratio", "start", "memory")),
    Column("error", 6, "{:.0e}".format),
]
SCORES = [
    Column("kind", 6),
    Column("models", 6, "{}".format),
    *STATISTICS,
    Column("target", 17),
    Column("peers"),
]
RATES = [
    Column("time", 10, duration),
    Column("floor", 10, duration),
    Column("of floor", 8, percent),
    Column("GFLOP/s", 7, "{:.0f}".format),
]
MODE = Mode([*COLUMNS, Column("peers")], measure, summary, markdown=markdown, plot=plot)
