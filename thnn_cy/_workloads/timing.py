"""Times calls against one another."""

import math
import statistics
import timeit
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

Key = TypeVar("Key")
# Given `samples` and `calls`, returns how long each sample of that many calls took.
Timer = Callable[[int, int], list[float]]

SHORTEST_SAMPLE = 2e-4


def timer(call: Callable[[], object]) -> Timer:
    return timeit.Timer(call).repeat


def race(timers: Mapping[Key, Timer], rounds: int, turn: float) -> dict[Key, float]:
    """Seconds per call: the median of a turn of `turn` seconds, in each contestant's best round.

    Contestants alternate, so that a busy spell of the machine does not fall on one of them.
    """
    estimate = {key: min(time(2, 1)) for key, time in timers.items()}
    best = dict.fromkeys(timers, math.inf)
    for _ in range(rounds):
        for key, time in timers.items():
            calls = math.ceil(SHORTEST_SAMPLE / estimate[key])
            samples = math.ceil(turn / (calls * estimate[key]))
            estimate[key] = statistics.median(time(samples, calls)) / calls
            best[key] = min(best[key], estimate[key])
    return best


def timer_inside(
    context: Callable[[], AbstractContextManager[None]], call: Callable[[], object]
) -> Timer:
    """Times `call` under a setting, without timing the change of setting."""

    def time(samples: int, calls: int) -> list[float]:
        with context():
            return timer(call)(samples, calls)

    return time
