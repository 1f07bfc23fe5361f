"""Assertions and arrays that the operators' tests share."""

import contextlib
import ctypes
import mmap
import resource
from pathlib import Path

import numpy as np

import thnn_cy

TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-12}
THREAD_COUNTS = (1, 2, 3, 7)
LIBC = ctypes.CDLL(None)
# Linux maps a populated range in one step, which halves the cost of a guarded array.
MAPPING = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)


def assert_close(got, want):
    """The promised accuracy: a share of the largest finite value. NaN and inf must match."""
    want = np.asarray(want, np.float64)
    assert got.shape == want.shape
    allowed = TOLERANCE[got.dtype] * np.abs(want[np.isfinite(want)]).max(initial=0)
    with np.errstate(all="ignore"):
        passes = (abs(got - want) <= allowed).all()
    if not passes:  # NumPy's slower assertion pairs up NaN and inf, and explains a failure.
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed)


def guarded(values, dtype=None):
    """A copy that ends at a page which cannot be touched, so that an overrun crashes."""
    values = np.asarray(values, dtype)
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE, MAPPING), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert LIBC.mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def memory_in_use():
    """The bytes of address space that this process has mapped, and those that are resident."""
    return [
        int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]
    ]


@contextlib.contextmanager
def memory_cap(headroom):
    """Lets the process map only so many more bytes."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory_in_use()[0] + headroom, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def normal(rng, shape, dtype):
    return guarded(rng.standard_normal(shape), dtype)


def unwritten(shape, dtype):
    """An output in which a skipped element stays NaN."""
    return guarded(np.full(shape, np.nan), dtype)


def on_any_threads(run):
    """Returns run()'s array or arrays, having checked that no thread count changes a bit."""
    results = []
    for count in THREAD_COUNTS:
        thnn_cy.set_num_threads(count)
        results.append(run())
    bits = [
        [array.tobytes() for array in (result if isinstance(result, tuple) else (result,))]
        for result in results
    ]
    for count, other in zip(THREAD_COUNTS, bits, strict=True):
        same = other == bits[0]
        assert same, f"{count} threads give other bits than one"
    return results[0]


def assert_gradient(forward, x, grad_output, gradient, step=1e-6):
    """Holds `gradient` against central differences of sum(forward() * grad_output) in float64 x."""
    numeric = np.empty_like(x)
    for index in np.ndindex(x.shape):
        value = x[index]
        x[index] = value + step
        above = forward()
        x[index] = value - step
        below = forward()
        x[index] = value
        numeric[index] = np.sum((above - below) * grad_output) / (2 * step)
    np.testing.assert_allclose(gradient, numeric, rtol=0, atol=1e-6 * np.abs(numeric).max())
