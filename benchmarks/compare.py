"""Checks and times a pass against the peers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thnn_cy._workloads.case import Array, Case, Job
from thnn_cy._workloads.timing import race, timer

from . import cache
from .peers import Values
from .remote import Peers

OURS = "thnn_cy"
SAMPLED = 2000  # The elements of each result that the cache keeps.


class Outcome(NamedTuple):
    """Seconds per call, and the largest difference from any peer's result."""

    ours: float
    peers: dict[str, float]
    error: float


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


def compare(job: Job, libraries: Sequence[str], peers: Peers, quick: bool) -> Outcome:
    """With `quick`, takes the peers' times and a sample of their results from the cache."""
    key = cache_key(job.case, job.pass_, job.values)
    timers, error = {OURS: timer(job.call)}, 0.0
    saved = cache.load(key)
    if quick and saved:
        error = difference([*map(sample, job.results)], [*map(np.array, saved["samples"])])
        return Outcome(race(timers, rounds=3, turn=0.02)[OURS], saved["times"], error)

    samples: list[Any] = []
    for peer in (peers[library] for library in libraries):
        for name in peer.ask("prepare", job.case.operator, job.pass_, job.values):
            results = peer.ask("results", name)
            error = max(error, difference(job.results, results))
            samples = samples or [sample(result).tolist() for result in results]
            timers[name] = partial(peer.ask, "time", name)
    times = race(timers, rounds=2, turn=0.02) if quick else race(timers, rounds=3, turn=0.03)
    ours = times.pop(OURS)
    # The cache keeps each peer's best, so that one busy spell does not flatter later runs.
    earlier = saved["times"] if saved else {}
    best = {name: min(time, earlier.get(name, time)) for name, time in times.items()}
    cache.save(key, {"times": best, "samples": samples})
    return Outcome(ours, times, error)
