"""Measures the machine's limits, and from them the least time that a pass could take."""

import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

import thnn_cy

from . import cache
from .process import settle

DTYPES = ("float32", "float64")
SPELL = 0.15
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


def seconds(call: Callable[[], object], calls: int) -> list[float]:
    """This thread's times for one call. Sampling lasts a fixed spell, so that all overlap."""
    end, samples = time.perf_counter() + SPELL, []
    while time.perf_counter() < end:
        samples.append(timeit.timeit(call, timer=time.thread_time, number=calls))
    return [sample / calls for sample in samples]


def blas_rate(dtype: str) -> float:
    a, b, c = np.ones((3, 768, 768), dtype)
    return 2 * len(a) ** 3 / min(seconds(partial(np.matmul, a, b, out=c), calls=1))


def own_rate(dtype: str) -> float:
    """Of a 1x1 layer on all threads. A BLAS that does not know the CPU can be far slower."""
    planes, columns = 512, 512 * thnn_cy.get_num_threads()
    x, weight = np.ones((planes, 1, columns), dtype), np.ones((planes, planes, 1, 1), dtype)
    call = partial(thnn_cy.SpatialConvolutionMM_updateOutput, x, np.empty_like(x), weight=weight)
    return 2 * planes * x.size / min(timeit.repeat(call, number=1, repeat=50))


def memory_rate(size: int) -> float:
    """The faster of copying and only reading, over `size` bytes in all."""
    a, b = np.ones((2, size // 16))
    calls = max(1, 2**25 // size)
    return size / min(median(seconds(partial(f, a, b), calls)) for f in (np.copyto, np.dot))


def measure() -> Limits:
    """Every thread measures at once, and their rates add up."""
    threads = thnn_cy.get_num_threads()
    settle()
    own = {dtype: own_rate(dtype) for dtype in DTYPES}
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        return Limits(
            {each: max(own[each], sum(pool.map(blas_rate, [each] * threads))) for each in DTYPES},
            [sum(pool.map(memory_rate, [size // threads] * threads)) for size in WORKING_SETS],
        )


def limits(quick: bool) -> Limits:
    """The best rates that this machine has shown, since a busy spell can halve them."""
    saved = cache.load(CACHE_KEY)
    if quick and saved:
        return Limits(**saved)
    seen = [Limits(**saved) if saved else measure(), measure()]
    best = Limits(
        {dtype: max(each.peak[dtype] for each in seen) for dtype in DTYPES},
        list(map(max, seen[0].bandwidth, seen[1].bandwidth)),
    )
    cache.save(CACHE_KEY, asdict(best))
    return best
