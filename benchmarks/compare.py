"""Checks and times each pass against the peers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import thnn_cy
from thnn_cy._workloads.case import Array, Case, Family, Job
from thnn_cy._workloads.selection import Selection
from thnn_cy._workloads.timing import race, timer

from . import cache
from .floor import Limits
from .peers import Values, libraries
from .remote import Peers

OURS = "thnn_cy"
SAMPLED = 2000  # The elements of each result that the cache keeps.


@dataclass(frozen=True)
class Row:
    """Times are in seconds. `error` is the largest difference from a peer's result."""

    family: str
    case: str
    pass_: str
    ours: float
    peers: dict[str, float]
    floor: float
    error: float
    correct: bool

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours


def difference(ours: Sequence[Array], theirs: Sequence[Array]) -> float:
    """The largest difference as a share of the largest element; infinite for a wrong index."""
    worst = 0.0
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape or (a.dtype.kind == "i" and not np.array_equal(a, b)):
            return math.inf
        gap = a - b
        share = float(max(gap.max(), -gap.min()) / (max(b.max(), -b.min()) or 1))
        worst = max(worst, math.inf if math.isnan(share) else share)
    return worst


def sample(array: Array, count: int = SAMPLED) -> Array:
    return array.flat[np.random.default_rng(0).integers(array.size, size=count)]


def cache_key(case: Case, pass_: str, values: Values) -> object:
    data = [sample(v, 8).tolist() if isinstance(v, np.ndarray) else v for v in values.values()]
    return case.operator, case.label, case.dtype, pass_, data


def contest(
    case: Case, pass_: str, values: Values, job: Job, peers: Peers, quick: bool
) -> tuple[dict[str, float], float]:
    """Every contestant's time, and how far our results lie from the peers'."""
    key = cache_key(case, pass_, values)
    timers, error = {OURS: timer(job.call)}, 0.0
    if quick and (saved := cache.load(key)):
        error = difference([*map(sample, job.results)], [*map(np.array, saved["samples"])])
        return race(timers, rounds=3, turn=0.02) | saved["times"], error

    samples: list[Any] = []
    for peer in (peers[name] for name in libraries(case.operator, pass_, values["input"])):
        for name in peer.ask("prepare", case.operator, pass_, values):
            results = peer.ask("results", name)
            error = max(error, difference(job.results, results))
            samples = samples or [sample(result).tolist() for result in results]
            timers[name] = partial(peer.ask, "time", name)
    times = race(timers, rounds=2, turn=0.02) if quick else race(timers, rounds=3, turn=0.05)
    cache.save(key, {"times": {k: t for k, t in times.items() if k != OURS}, "samples": samples})
    return times, error


def measure(family: Family, case: Case, peers: Peers, limits: Limits, quick: bool) -> Iterator[Row]:
    values = case.draw()
    for pass_ in case.passes:
        job = Job(case, pass_, values)
        times, error = contest(case, pass_, values, job, peers, quick)
        floor = limits.floor(case.flops, job.bytes, case.dtype)
        ours = times.pop(OURS)
        correct = error <= family.tolerance
        yield Row(family.name, case.label, pass_, ours, times, floor, error, correct)


def compare(selection: Selection, limits: Limits, quick: bool) -> Iterator[Row]:
    with closing(Peers(thnn_cy.get_num_threads())) as peers:
        for family, case in selection:
            yield from measure(family, case, peers, limits, quick)
