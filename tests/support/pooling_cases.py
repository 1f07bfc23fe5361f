"""Inputs and window positions that the poolings' tests share."""

import mmap

import numpy as np
import pytest

from support.checks import guarded

NAN, INF = np.nan, np.inf

# input, (kernel, stride, pad, dilation, ceil mode), output, indices
ROWS = {
    "last NaN wins": ([1, NAN, 3, 2, NAN, 5, NAN, 4], (4, 4, 0, 1, False), [NAN, NAN], [1, 6]),
    "-inf has an index": ([1, 2, -INF, -INF], (2, 2, 0, 1, False), [2, -INF], [1, 2]),
    "-inf beats padding": ([-INF, -INF], (3, 1, 1, 1, False), [-INF, -INF], [0, 0]),
    "first tie wins": ([7, 7, 7], (2, 1, 0, 1, False), [7, 7], [0, 1]),
    "late window is dropped": ([1, 2, 3, 4], (1, 2, 0, 1, True), [1, 3], [0, 2]),
    "padded ceil mode": ([1, 2, 3, 4, 5], (2, 2, 1, 1, True), [1, 3, 5], [0, 2, 4]),
    "padding meets dilation": ([1, 2, 3, 4, 9], (4, 1, 2, 2, False), [9, 4, 9], [4, 3, 4]),
    "only padding": ([5], (2, 1, 1, 2, False), [-INF], [-1]),
    "wide kernel": (np.arange(300) == 280, (300, 1, 0, 1, False), [1], [280]),
}


def awkward(rng, shape, dtype):
    """Ties, zeros of both signs, infinities and a few NaNs."""
    values = [-INF, -1, -0.0, 0.0, 1, INF, NAN]
    return guarded(rng.choice(values, shape, p=[0.5, 0.2, 0.1, 0.1, 0.07, 0.02, 0.01]), dtype)


def huge_plane():
    """46342 x 46342 float32 zeros, over 2**31 of them, and a last 7. Untouched pages are free."""
    try:
        memory = mmap.mmap(-1, 4 * 46342**2, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError:
        pytest.skip("cannot reserve 8 GiB of address space")
    plane = np.frombuffer(memory, np.float32).reshape(46342, 46342)
    plane[-1, -1] = 7
    return plane


def sliding(size, kernel, stride, pad=0, ceil=False):
    """Each window's (start, stop), as far as the padding reaches."""
    room = size + 2 * pad - kernel
    count = (-(-room // stride) if ceil else room // stride) + 1
    count -= (count - 1) * stride >= size + pad
    return [(o * stride - pad, min(o * stride - pad + kernel, size + pad)) for o in range(count)]


def adaptive(size, count):
    return [(o * size // count, -(-(o + 1) * size // count)) for o in range(count)]


def leading_axes(rng):
    return [(1,), (3,), (2, 8), (19,), (5, 7)][rng.integers(5)]


def lengths(rng, count, longest=40):
    return [int(rng.integers(1, rng.choice([4, 12, longest]))) for _ in range(count)]


def by_axis(letters, **values):
    """by_axis("HW", k=(2, 3), d=1) is {"kH": 2, "kW": 3, "dH": 1, "dW": 1}."""
    return {
        name + letter: int(value)
        for name, each in values.items()
        for letter, value in zip(letters, np.broadcast_to(each, len(letters)), strict=True)
    }
