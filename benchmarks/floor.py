"""Measures the machine's limits, and from them the least time that a pass could take."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import thnn_cy
from thnn_cy._workloads.timing import timer

from . import cache

DTYPES = ("float32", "float64")
WORKING_SETS = [2**20 * size for size in (1, 4, 16, 32, 64, 256)]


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


def product_rate(dtype: str) -> float:
    """Flops per second of the BLAS on one thread."""
    a, b, c = np.ones((3, 768, 768), dtype)
    return 2 * 768**3 / min(timer(partial(np.matmul, a, b, out=c))(8, 1))


def copy_rate(size: int) -> float:
    """Bytes per second of a copy whose two sides add up to `size`."""
    source, target = np.ones((2, size // 2), np.uint8)
    calls = max(1, 2**25 // size)
    copy = timer(partial(np.copyto, target, source))
    start, samples = time.perf_counter(), []
    while time.perf_counter() - start < 0.1:
        samples += copy(1, calls)
    return size * calls / float(np.median(samples))


def limits(quick: bool) -> Limits:
    """Every thread measures at the same time, and their rates add up."""
    if quick and (saved := cache.load("limits")):
        return Limits(**saved)
    threads = thnn_cy.get_num_threads()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        measured = Limits(
            {dtype: sum(pool.map(product_rate, [dtype] * threads)) for dtype in DTYPES},
            [sum(pool.map(copy_rate, [size // threads] * threads)) for size in WORKING_SETS],
        )
    cache.save("limits", asdict(measured))
    return measured
