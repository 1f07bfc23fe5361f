"""Every workload against its peers, with each family's targets."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean

from thnn_cy._workloads import FAMILIES, table
from thnn_cy._workloads.case import jobs
from thnn_cy._workloads.host import host
from thnn_cy._workloads.selection import select
from thnn_cy._workloads.table import WORKLOAD, Column, Record, duration, figure, percent

from ..compare import compare, ranking
from ..floor import limits
from ..peers import libraries
from ..remote import Peers
from . import Mode

OURS = Column("ours", 10, duration)
FIGURES = [Column("ratio", 6, figure), Column("floor", 6, percent)]
SCORES = [
    Column("family", 24),
    *(Column(name, 12, figure) for name in ("mean", "target mean", "least", "target least")),
    Column("verdict"),
]
PASS_MARKERS = {"forward": "o", "input": "s", "parameters": "^"}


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
                    "correct": error <= family.tolerance,
                }


def by_family(rows: Sequence[Record]) -> dict[str, list[Record]]:
    names = dict.fromkeys(row["family"] for row in rows)
    return {name: [row for row in rows if row["family"] == name] for name in names}


def score(name: str, rows: Sequence[Record]) -> Record:
    family, ratios = FAMILIES[name], [row["ratio"] for row in rows]
    mean, least = geometric_mean(ratios), min(ratios)
    verdict = "met" if mean >= family.mean and least >= family.least else "missed"
    return {
        "family": family.title,
        "mean": mean,
        "target mean": family.mean,
        "least": least,
        "target least": family.least,
        "verdict": verdict if all(row["correct"] for row in rows) else "WRONG",
    }


def scores(rows: Sequence[Record]) -> list[Record]:
    return [score(name, own) for name, own in by_family(rows).items()]


def summary(rows: Sequence[Record]) -> str:
    return f"{table.text(SCORES, scores(rows))}\n\n{limits(quick=True)}"


def markdown(rows: Sequence[Record]) -> str:
    parts = [table.markdown(SCORES, scores(rows)), str(limits(quick=True))]
    for name, own in by_family(rows).items():
        peers = dict.fromkeys(peer for row in own for peer in row["peer times"])
        columns = [*WORKLOAD[1:], OURS, *(Column(peer, show=duration) for peer in peers), *FIGURES]
        parts.append(f"### {FAMILIES[name].title}")
        parts.append(table.markdown(columns, ({**row, **row["peer times"]} for row in own)))
    return "\n\n".join(parts)


def plot(rows: Sequence[Record], path: Path) -> None:
    """A line per case and a marker per pass."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    families = by_family(rows)
    cases = {name: list(dict.fromkeys(r["case"] for r in own)) for name, own in families.items()}
    heights = [len(labels) + 0.5 for labels in cases.values()]
    picture = Figure((8.5, 1.2 + 0.17 * sum(heights) + 0.35 * len(heights)), layout="constrained")
    panels = picture.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    ratios = [row["ratio"] for row in rows]
    ticks = [2.0**power for power in range(-6, 10)]
    legend = {}
    for axes, (name, own) in zip(panels, families.items(), strict=True):
        for pass_, marker in PASS_MARKERS.items():
            x = [row["ratio"] for row in own if row["pass"] == pass_]
            y = [cases[name].index(row["case"]) for row in own if row["pass"] == pass_]
            legend[pass_] = axes.scatter(x, y, 26, marker=marker, alpha=0.85, zorder=3)
        result = score(name, own)
        legend["fastest peer"] = axes.axvline(1, color="black", lw=1)
        legend["geometric mean"] = axes.axvline(result["mean"], color="#555555", lw=1, ls="--")
        title = "{family}: mean {mean:.2f}, least {least:.2f}".format_map(result)
        axes.set_title(title, loc="left", size=10, pad=3)
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(cases[name])), cases[name], size=8)
        axes.set(xlim=(min(1, *ratios) / 1.2, max(1, *ratios) * 1.2))
        axes.set(ylim=(len(cases[name]) - 0.3, -0.7))
        axes.grid(color="#eeeeee")
    panels[-1].set_xlabel("the fastest peer's time over ours")
    picture.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    title = "thnn_cy {version} on {processor} ({instruction set}), threads: {threads}"
    picture.suptitle(title.format_map(host()))
    picture.savefig(path, dpi=110)


MODE = Mode(
    [*WORKLOAD, OURS, *FIGURES, Column("peers")],
    measure,
    summary,
    badness=lambda row: -row["ratio"],
    markdown=markdown,
    plot=plot,
)
