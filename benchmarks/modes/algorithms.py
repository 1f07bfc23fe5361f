"""`auto` against each forced convolution algorithm, on random shapes unless --case is given."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import geometric_mean

from thnn_cy import use_convolution
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._workloads.case import Job, jobs
from thnn_cy._workloads.selection import select
from thnn_cy._workloads.table import WORKLOAD, Column, Record, duration, figure
from thnn_cy._workloads.timing import race, timer_inside

from ..compare import difference
from ..targets import TARGETS
from . import Mode

SHAPES = 8
ALLOWANCE = 1.1


def measure(options: Namespace) -> Iterator[Record]:
    count = options.random or (None if any(options.case) else SHAPES)
    for family, case in select(Namespace(**vars(options) | {"random": count})):
        if case.operator != "SpatialConvolutionMM":
            continue
        for job in jobs(case):
            timers, error = {}, 0.0
            for name in ALGORITHMS:
                with use_convolution(name):
                    forced = Job(case, job.pass_, job.values)
                error = max(error, difference(forced.results, job.results))
                timers[name] = timer_inside(partial(use_convolution, name), job.call)
            times = race(timers, rounds=2 if options.quick else 4, turn=0.01)
            best = min(ALGORITHMS[1:], key=times.__getitem__)
            verdict = {"auto/best": times["auto"] / times[best], "best": best}
            check = {"error": error, "correct": error <= TARGETS[family.name].tolerance}
            yield family.row(job) | dict(times.items()) | verdict | check


def summary(rows: Sequence[Record]) -> str:
    costs = [row["auto/best"] for row in rows]
    return (
        f"auto is within {ALLOWANCE - 1:.0%} of the best forced algorithm in "
        f"{sum(cost <= ALLOWANCE for cost in costs)} of {len(costs)} passes. "
        f"Its time over the best: mean {geometric_mean(costs):.2f}, worst {max(costs):.2f}."
    )


COLUMNS = [Column(name, 10, duration) for name in ALGORITHMS]
MODE = Mode(
    [*WORKLOAD, *COLUMNS, Column("auto/best", 9, figure), Column("best")],
    measure,
    summary,
    badness=lambda row: row["auto/best"],
)
