"""Times the operators on 1 to N threads, and prints speed-up and efficiency.

Efficiency is speed-up per thread. GB/s is the traffic of the arguments on N threads: where it nears
the machine's bandwidth, memory is the limit. Small jobs stay on one thread.
"""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from .. import get_num_threads, set_num_threads
from .._atomic import replacing
from .._workloads import FAMILIES, table
from .._workloads.case import jobs
from .._workloads.host import host
from .._workloads.selection import Selection, add_selection, positive, select
from .._workloads.table import WORKLOAD, Column, Record, duration
from .._workloads.timing import race, timer_inside

PLOT_FORMATS = (".png", ".svg", ".pdf")


def output_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentTypeError(f"expected a file in a folder that exists, got {text!r}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentTypeError(f"{text!r} is write-protected")
    return path


def plot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in PLOT_FORMATS:
        raise ArgumentTypeError(f"expected a name ending in {', '.join(PLOT_FORMATS)}")
    if not find_spec("matplotlib"):
        raise ArgumentTypeError("needs Matplotlib, which the extra thnn_cy[plot] installs")
    return output_file(text)


def add_options(parser: ArgumentParser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add(
        "--threads",
        type=positive,
        default=get_num_threads(),
        metavar="N",
        help="the most threads (default: %(default)s); above 8, powers of two and N",
    )
    add("--json", type=output_file, metavar="FILE", help="save the results")
    add("--plot", type=plot_file, metavar="FILE", help="save a plot")


def thread_counts(most: int) -> list[int]:
    if most <= 8:
        return list(range(1, most + 1))
    return sorted({most, *(1 << power for power in range(most.bit_length()))})


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = get_num_threads()
    set_num_threads(count)
    try:
        yield
    finally:
        set_num_threads(before)


def measure(selection: Selection, counts: Sequence[int]) -> Iterator[Record]:
    """The lists in a record follow `counts`."""
    for family, case in selection:
        for job in jobs(case):
            timers = {count: timer_inside(partial(threads, count), job.call) for count in counts}
            times = race(timers, rounds=3, turn=0.03)
            yield family.row(job) | {
                "seconds": list(times.values()),
                "speedup": [times[1] / times[count] for count in counts],
                "efficiency": [times[1] / times[count] / count for count in counts],
                "bytes": job.bytes,
            }


def gains(counts: Sequence[int], speedups: Sequence[float]) -> dict[str, object]:
    pairs = zip(counts, speedups, strict=True)
    return {f"{count} threads": (speedup, speedup / count) for count, speedup in pairs}


def gain(speedup_and_efficiency: tuple[float, float]) -> str:
    return "{:.2f}x {:4.0%}".format(*speedup_and_efficiency)


def mean_speedups(records: Sequence[Record]) -> dict[str, list[float]]:
    means = {}
    for family in dict.fromkeys(record["family"] for record in records):
        own = [record["speedup"] for record in records if record["family"] == family]
        means[family] = [geometric_mean(column) for column in zip(*own, strict=True)]
    return means


def plot(records: Sequence[Record], counts: Sequence[int], path: Path) -> None:
    from matplotlib.figure import Figure

    means = mean_speedups(records)
    across = min(len(means), 4)
    down = -(-len(means) // across)
    figure = Figure((max(3 * across, 5), 2.8 * down + 0.6), layout="constrained")
    for place, (family, mean) in enumerate(means.items(), 1):
        axes = figure.add_subplot(down, across, place)
        own = [record["speedup"] for record in records if record["family"] == family]
        lines = [axes.plot(counts, speedup, color="#9ecae1", lw=1)[0] for speedup in own][:1]
        lines += axes.plot(counts, mean, "o-", color="#08519c")
        lines += axes.plot(counts, counts, "k--", lw=1)
        axes.set(title=FAMILIES[family].title, xlabel="threads", ylabel="speed-up", xticks=counts)
    labels = ["one case and pass", "geometric mean", "ideal"]
    figure.legend(lines, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("thnn_cy {version} on {processor} ({instruction set})".format_map(host()))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def run(options: Namespace) -> None:
    if options.json and options.plot and options.json.resolve() == options.plot.resolve():
        raise ValueError("--json and --plot name the same file")
    selection = select(options)
    with threads(options.threads):
        counts = thread_counts(get_num_threads())  # 1 in a build without OpenMP
    gain_columns = [Column(f"{count} threads", 12, gain) for count in counts[1:]]
    columns = [Column("done", 7), *WORKLOAD, Column("1 thread", 10, duration), *gain_columns]
    columns.append(Column("GB/s", 6, "{:.1f}".format))

    total = sum(len(case.passes) for _, case in selection)
    records = []
    print("Speed-up and efficiency on {processor} ({instruction set})".format_map(host()))
    print(table.heading(columns), flush=True)
    for record in measure(selection, counts):
        records.append(record)
        shown = {
            "done": f"{len(records)}/{total}",
            "1 thread": record["seconds"][0],
            "GB/s": record["bytes"] / record["seconds"][-1] / 1e9,
        }
        shown |= gains(counts, record["speedup"])
        print(table.line(columns, {**record, **shown}), flush=True)

    if gain_columns:
        means = [
            {"geometric mean": FAMILIES[family].title, **gains(counts, mean)}
            for family, mean in mean_speedups(records).items()
        ]
        summary = table.text([Column("geometric mean", 24), *gain_columns], means)
        print(f"\n{summary}", flush=True)
    if options.json:
        results = {"host": host(), "threads": counts, "results": records}
        with replacing(options.json) as file:
            file.write(json.dumps(results, indent=1).encode() + b"\n")
    if options.plot:
        plot(records, counts, options.plot)
