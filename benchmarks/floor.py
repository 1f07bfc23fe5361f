"""Measures the machine's limits, and from them the least time that a pass could take."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import thnn_cy
from thnn_cy._workloads.timing import timer

from . import cache

DTYPES = ("float32", "float64")
SPELL = 0.12
WORKING_SETS = [2**20 * size for size in (4, 16, 32, 64, 256)]
CACHE_KEY = "limits", WORKING_SETS


@dataclass(frozen=True)
class Limits:
    """Flops per second by dtype, and bytes read or written per second by working set."""

    peak: dict[str, float]
    bandwidth: list[float]

    def floor(self, flops: float, bytes_: int, dtype: str) -> float:
        bandwidth = np.interp(np.log(bytes_), np.log(WORKING_SETS), self.bandwidth)
        return max(flops / self.peak[dtype], bytes_ / float(bandwidth))

    def __str__(self) -> str:
        peaks = ", ".join(f"{rate / 1e9:.0f} in {dtype}" for dtype, rate in self.peak.items())
        rates = zip(WORKING_SETS, self.bandwidth, strict=True)
        copies = ", ".join(f"{rate / 1e9:.0f} at {size >> 20} MiB" for size, rate in rates)
        return f"Peak GFLOP/s: {peaks}. GB/s: {copies}."


def rate(work: float, call: Callable[[], object], calls: int) -> float:
    """Work per second, at the upper quartile of a fixed spell, so that all threads overlap."""
    end, samples = time.perf_counter() + SPELL, []
    while time.perf_counter() < end:
        samples += timer(call)(1, calls)
    return work * calls / float(np.quantile(samples, 0.25))


def product_rate(dtype: str) -> float:
    a, b, c = np.ones((3, 1152, 1152), dtype)
    return rate(2 * len(a) ** 3, partial(np.matmul, a, b, out=c), calls=1)


def memory_rate(size: int) -> float:
    """The faster of copying and only reading, over `size` bytes in all."""
    a, b = np.ones((2, size // 16))
    calls = max(1, 2**25 // size)
    return max(rate(size, partial(function, a, b), calls) for function in (np.copyto, np.dot))


def limits(quick: bool) -> Limits:
    """Every thread measures at once, the peak on NumPy's BLAS, and their rates add up."""
    if quick and (saved := cache.load(CACHE_KEY)):
        return Limits(**saved)
    threads = thnn_cy.get_num_threads()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        measured = Limits(
            {dtype: sum(pool.map(product_rate, [dtype] * threads)) for dtype in DTYPES},
            [sum(pool.map(memory_rate, [size // threads] * threads)) for size in WORKING_SETS],
        )
    cache.save(CACHE_KEY, asdict(measured))
    return measured
