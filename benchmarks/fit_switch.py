"""Fits the tables by which thnn_cy.torch.enable() chooses between PyTorch and the engine.

It times random convolutions on one thread, each way, and prints this instruction set's
tables for thnn_cy/torch/_switch/costs.py. It also tells how the present ones do on those layers.
With AVX-512, PyTorch 2.13 itself crashes on the gradient of a strided 1x1 layer that seed 0 draws.
"""

import argparse
import math
import random
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import nnls

from thnn_cy.torch import enable
from thnn_cy.torch._switch import costs, dispatch

from .process import keep_freed_memory

CHANNELS = [1, 3, 8, 16, 24, 32, 48, 64, 96, 128, 160, 256, 384, 512, 1024, 2048]
MOST_MULTIPLY_ADDS, MOST_ELEMENTS = 3e8, 3e6
SHARED = ["inputs", "outputs", "weights", "calls"]
ONEDNN = ["padded_multiply_adds", "depthwise_multiply_adds", *SHARED]
FEATURES = {
    "thnn_cy": [
        "estimate",
        "banded_estimate",
        "reordered_weights",
        "depthwise_multiply_adds",
        *SHARED,
    ],
    "oneDNN": ONEDNN,
    "oneDNN channels-last": ONEDNN,
    "im2col": ["multiply_adds", "unfolded", "products", "groups", *SHARED],
}


class Timing(NamedTuple):
    side: str
    direction: str
    counts: dict[str, float]
    served: bool
    theirs: float  # nanoseconds
    ours: float


def draw(rng: random.Random) -> list[Callable[[], object]]:
    """The forward and the backward call of a random layer, or nothing if it is too large."""
    axes, batch = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 4, 8, 32])
    inputs, outputs, groups = rng.choice(CHANNELS), rng.choice(CHANNELS), 1
    kernel = rng.choice([1, 1, 1, 3, 3, 3, 3, 2, 4, 5, 7] + [11, 31] * (axes == 1))
    if rng.random() < 0.17:
        groups, outputs, kernel = inputs, inputs, rng.choice([3, 3, 5, 7])
    elif rng.random() < 0.12:
        groups = math.gcd(inputs, outputs, rng.choice([2, 4, 8, 32]))
    stride = rng.choice([1, 1, 1, 1, 2, 2, kernel])
    dilation = rng.choice([1] * 6 + [2, 4]) if stride == 1 else 1
    size = int(2 ** rng.uniform(0, [14, 8, 6][axes - 1]))
    pad = 0 if stride == kernel else dilation * (kernel - 1) // 2
    out = (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
    x, y = (batch, inputs, *[size] * axes), (batch, outputs, *[out] * axes)
    weight = outputs, inputs // groups, *[kernel] * axes
    work = batch * out**axes * math.prod(weight)
    if out < 1 or work > MOST_MULTIPLY_ADDS or max(map(math.prod, (x, y, weight))) > MOST_ELEMENTS:
        return []
    if work < 1e6 and rng.random() < 0.6:
        return []
    transposed, extra = rng.random() < 0.12, 0
    if transposed:
        x, y, extra = y, x, (size + 2 * pad - dilation * (kernel - 1) - 1) % stride
    dtype = torch.float64 if rng.random() < 0.06 else torch.float32
    layout = torch.contiguous_format
    if axes > 1 and rng.random() < 0.35:
        layout = torch.channels_last if axes == 2 else torch.channels_last_3d
    input, grad, filters = (
        torch.rand(shape, dtype=dtype).sub_(0.5).to(memory_format=layout)
        for shape in (x, y, weight)
    )
    options = [stride] * axes, [pad] * axes, [dilation] * axes, transposed, [extra] * axes, groups
    backward = torch.ops.aten.convolution_backward.default
    return [
        partial(torch.convolution, input, filters, None, *options),
        partial(backward, grad, input, filters, None, *options, [True, True, False]),
    ]


def measure(call: Callable[[], object]) -> Iterator[Timing]:
    """A declined call costs some microseconds too, so both times are with the switch on."""
    seen: list[tuple[Any, str, dict[str, float], bool]] = []
    least, rule = {False: math.inf, True: math.inf}, costs.is_faster

    def force(serves: bool, layer: Any, direction: str, passes: int = 1) -> bool:
        found = costs.counts(layer, passes)
        seen.append((costs.side_of(layer), direction, found, rule(layer, direction, passes)))
        return serves

    for serves in False, True, False, True:
        dispatch.decisions.clear()
        with patch.object(costs, "is_faster", partial(force, serves)):
            times = timeit.repeat(call, timer=time.thread_time_ns, repeat=2, number=1)
        least[serves] = min(least[serves], *times)
    if seen and seen[0][0]:
        yield Timing(*seen[0], least[False], least[True])


def fit(timings: Sequence[Timing], side: str) -> dict[str, float]:
    """Least squares of the relative error, with no negative cost."""
    counts = np.array([[each.counts[name] for name in FEATURES[side]] for each in timings])
    times = np.array([each.ours if side == "thnn_cy" else each.theirs for each in timings])
    found = nnls(counts / times[:, None], np.ones(len(times)))[0]
    return {n: float(f"{cost:.3g}") for n, cost in zip(FEATURES[side], found, strict=True) if cost}


def table(timings: Sequence[Timing]) -> dict[str, tuple[float, ...]]:
    columns = [
        fit([each for each in timings if side in (each.side, "thnn_cy")], side)
        for side in costs.SIDES
    ]
    return {name: tuple(column.get(name, 0) for column in columns) for name in timings[0].counts}


def tables(timings: Sequence[Timing]) -> dict[str, dict[str, tuple[float, ...]]]:
    return {
        direction: table([each for each in timings if each.direction == direction])
        for direction in ("forward", "backward")
    }


def verdict(timings: Sequence[Timing]) -> str:
    ratios = np.array([each.theirs / each.ours for each in timings])
    served = np.array([each.served for each in timings])
    gain, best = (np.exp(np.log(r).mean()) for r in (ratios**served, np.maximum(ratios, 1)))
    return (
        f"The present tables serve {served.sum()} of {len(served)} calls, of which "
        f"{(ratios[served] < 0.9).sum()} are over 10% slower. "
        f"The mean gain is {gain:.2f}, and the best choices would give {best:.2f}."
    )


def collect(count: int, seed: int) -> list[Timing]:
    keep_freed_memory()
    torch.set_num_threads(1)
    rng = random.Random(seed)
    timings: list[Timing] = []
    with enable():
        while len(timings) < 2 * count:
            timings += [timing for call in draw(rng) for timing in measure(call)]
    return timings


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.fit_switch", description=__doc__)
    parser.add_argument("--layers", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    timings = collect(options.layers, options.seed)
    print(f"{verdict(timings)}\n\nCOSTS = {tables(timings)}")
