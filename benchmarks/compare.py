"""Checks and times a pass against the peers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thnn_cy._workloads.case import Array, Job
from thnn_cy._workloads.table import duration
from thnn_cy._workloads.timing import race, timer

from . import cache
from .peers import Results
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


def ranking(times: Mapping[str, float]) -> str:
    """The contestants and their times, fastest first."""
    ranked = sorted(times, key=times.__getitem__)
    return ", ".join(f"{name} {duration(times[name])}" for name in ranked)


def by_name(job: Job, theirs: Results) -> dict[str, Array]:
    """A peer's results under our names. A single number may have any shape."""
    named = theirs if isinstance(theirs, Mapping) else dict(zip(job.written, theirs, strict=False))
    return {n: a.reshape(job.written[n].shape) if a.size == 1 else a for n, a in named.items()}


def sample(array: Array, count: int = SAMPLED) -> Array:
    return array.flat[np.random.default_rng(0).integers(array.size, size=count)]


def cache_key(job: Job, libraries: Sequence[str]) -> object:
    case = job.case
    given = [job.values.get(name) for name in case.arguments]
    data = [sample(v, 8).tolist() for v in given if isinstance(v, np.ndarray)]
    scalars = [v for v in given if isinstance(v, int | float | str)]
    return case.operator, case.label, case.dtype, job.pass_, data, scalars, libraries


def compare(
    job: Job, libraries: Sequence[str], peers: Peers, quick: bool, brief: bool = False
) -> Outcome:
    """With `quick`, takes the peers' times and a sample of their results from the cache.

    Either that or `brief` shortens the race.
    """
    key = cache_key(job, libraries)
    timers, error = {OURS: timer(job.call)}, 0.0
    saved = cache.load(key)
    if quick and saved:
        sampled = [sample(job.written[name]) for name in saved["samples"]]
        error = difference(sampled, [*map(np.array, saved["samples"].values())])
        return Outcome(race(timers, rounds=3, turn=0.02)[OURS], saved["times"], error)

    samples: dict[str, Any] = {}
    for peer in (peers[library] for library in libraries):
        for name in peer.ask("prepare", job.case.operator, job.pass_, job.values):
            results = by_name(job, peer.ask("results", name))
            error = max(error, difference([job.written[n] for n in results], [*results.values()]))
            samples = samples or {n: sample(result).tolist() for n, result in results.items()}
            timers[name] = partial(peer.ask, "time", name)
    times = race(timers, 4, 0.02) if quick or brief else race(timers, 3, 0.03)
    ours = times.pop(OURS)
    # The cache keeps each peer's best, so that one busy spell does not flatter later runs.
    earlier = saved["times"] if saved else {}
    best = {name: min(time, earlier.get(name, time)) for name, time in times.items()}
    cache.save(key, {"times": best, "samples": samples})
    return Outcome(ours, times, error)
