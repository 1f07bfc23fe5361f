"""Every workload against its peers, with each family's targets for forward and backward."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from thnn_cy._workloads import FAMILIES, table
from thnn_cy._workloads.case import jobs
from thnn_cy._workloads.host import host
from thnn_cy._workloads.selection import select
from thnn_cy._workloads.table import WORKLOAD, Column, Record, duration, figure, percent

from ..compare import compare, ranking
from ..floor import limits
from ..peers import libraries
from ..remote import Peers
from ..report import STATISTICS, grouped, markdown_table, peers_of, statistics
from ..targets import TARGETS
from . import Mode

OURS = Column("ours", 10, duration)
FIGURES = [Column("ratio", 6, figure), Column("floor", 6, percent)]
SCORES = [
    Column("family", 24),
    Column("direction", 9),
    *STATISTICS,
    *(Column(name, 12, figure) for name in ("target mean", "target least")),
    Column("verdict", 7),
    Column("peers"),
]
DIRECTIONS = {"forward": ("forward",), "backward": ("input", "parameters")}
MARKERS = {"forward": ("o", "C0"), "input": ("s", "C1"), "parameters": ("^", "C2")}


def measure(options: Namespace) -> Iterator[Record]:
    machine = limits(options.quick)
    with closing(Peers(options.threads)) as peers:
        for family, case in select(options):
            for job in jobs(case):
                rivals = libraries(case.operator, job.pass_, job.values["input"])
                ours, times, error = compare(job, rivals, peers, options.quick)
                yield family.row(job) | {
                    "ours": ours,
                    "ratio": min(times.values()) / ours,
                    "floor": machine.floor(case.flops, job.bytes, case.dtype) / ours,
                    "peers": ranking(times),
                    "peer times": times,
                    "error": error,
                    "correct": error <= TARGETS[family.name].tolerance,
                }


def by_family(rows: Sequence[Record]) -> dict[str, list[Record]]:
    return grouped(rows, lambda row: row["family"])


def by_direction(rows: Sequence[Record]) -> dict[str, list[Record]]:
    """Forward and backward passes are judged apart, because they face different peers."""
    groups = {
        direction: [row for row in rows if row["pass"] in passes]
        for direction, passes in DIRECTIONS.items()
    }
    return {direction: own for direction, own in groups.items() if own}


def score(name: str, direction: str, rows: Sequence[Record]) -> Record:
    target, measured = TARGETS[name], statistics(rows)
    target_mean = getattr(target, direction)
    met = measured["mean"] >= target_mean and all(
        row["ratio"] >= target.least or row["floor"] >= target.floor for row in rows
    )
    verdict = "met" if met else "missed"
    return {
        "family": FAMILIES[name].title,
        "direction": direction,
        **measured,
        "target mean": target_mean,
        "target least": target.least,
        "verdict": verdict if all(row["correct"] for row in rows) else "WRONG",
        "peers": peers_of(rows),
    }


def scores(rows: Sequence[Record]) -> list[Record]:
    return [
        score(name, direction, own)
        for name, family in by_family(rows).items()
        for direction, own in by_direction(family).items()
    ]


def summary(rows: Sequence[Record]) -> str:
    return f"{table.text(SCORES, scores(rows))}\n\n{limits(quick=True)}"


def score_table(rows: Sequence[Record]) -> str:
    return markdown_table(SCORES, scores(rows))


def markdown(rows: Sequence[Record]) -> str:
    parts = [score_table(rows), str(limits(quick=True))]
    for name, own in by_family(rows).items():
        peers = dict.fromkeys(peer for row in own for peer in row["peer times"])
        columns = [*WORKLOAD[1:], OURS, *(Column(peer, show=duration) for peer in peers), *FIGURES]
        parts.append(f"### {FAMILIES[name].title}")
        parts.append(markdown_table(columns, ({**row, **row["peer times"]} for row in own)))
    return "\n\n".join(parts)


def draw_panel(axes: Any, result: Record, rows: Sequence[Record], cases: Sequence[str]) -> None:
    """One direction of a family, with a line per case and a marker per pass."""
    for pass_, own in grouped(rows, lambda row: row["pass"]).items():
        x, y = [row["ratio"] for row in own], [cases.index(row["case"]) for row in own]
        marker, colour = MARKERS[pass_]
        axes.scatter(x, y, 26, colour, marker, alpha=0.85, zorder=3, label=pass_)
    axes.axvline(1, color="black", lw=1, label="fastest peer")
    axes.axvline(result["mean"], color="#555555", lw=1, ls="--", label="geometric mean")
    axes.axvline(result["target mean"], color="C3", lw=1, ls=":", label="target mean")
    title = (
        "{family}, {direction}, against {peers}\n"
        "mean {mean:.2f}, median {median:.2f}, least {least:.2f}"
    )
    axes.set_title(title.format_map(result), loc="left", size=9, pad=3)


def plot(rows: Sequence[Record], path: Path) -> None:
    """A row of panels per family, with forward on the left and backward on the right."""
    from matplotlib.figure import Figure

    families = by_family(rows)
    cases = {name: list(dict.fromkeys(r["case"] for r in own)) for name, own in families.items()}
    heights = [len(labels) + 0.5 for labels in cases.values()]
    picture = Figure((11.5, 1.2 + 0.15 * sum(heights) + 0.5 * len(heights)), layout="constrained")
    panels = picture.subplots(
        len(heights), 2, sharex=True, sharey="row", squeeze=False, height_ratios=heights
    )
    legend: dict[str, Any] = {}
    for pair, (name, family) in zip(panels, families.items(), strict=True):
        for direction, own in by_direction(family).items():
            axes = pair[list(DIRECTIONS).index(direction)]
            draw_panel(axes, score(name, direction, own), own, cases[name])
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
            axes.grid(color="#eeeeee")
        pair[0].set_yticks(range(len(cases[name])), cases[name], size=8)
        pair[0].set_ylim(len(cases[name]) - 0.3, -0.7)
    for axes in panels[-1]:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel("the fastest peer's time over ours")
    legend = dict(sorted(legend.items(), key=lambda entry: entry[0] not in MARKERS))
    picture.legend(legend.values(), legend, loc="outside lower center", ncols=6, frameon=False)
    title = "thnn_cy {version} on {processor} ({instruction set}), threads: {threads}"
    picture.suptitle(title.format_map(host()))
    picture.savefig(path, dpi=100)


MODE = Mode(
    [*WORKLOAD, OURS, *FIGURES, Column("peers")],
    measure,
    summary,
    badness=lambda row: -row["ratio"],
    markdown=markdown,
    plot=plot,
)
