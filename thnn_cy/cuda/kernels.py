"""Compiles the kernels on first use, and launches them on CuPy's current device and stream."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from types import ModuleType
from typing import Any

import numpy as np

from .arrays import Call

SOURCES = ("numbers", "work", "sums", "pooling", "sampler", "sampler_gradient")
REALS = {2: "Half", 4: "float", 8: "double"}
INDICES = {4: "int", 8: "long long"}
OPTIONS = ("--std=c++17",)

THREADS = 256
MOST_BLOCKS = 8192  # several times what the largest GPUs hold at once; threads loop over the rest
GROUP = 8  # planes that one thread serves
SLOTS = 6  # points that the sampler files under a cell: enough for a magnification of 2
NARROW_LIMIT = 2**30
SCRATCH_BYTES = 512 << 20

# The Sum and Phase of sums.cu.
SUM_WORDS = 3
CLEAR, BOUND, ADD = range(3)


def source(real: str, index: str) -> str:
    """All the kernels as one text, so that CuPy's cache on disk notices a change to any part."""
    macros = {"REAL": real, "INDEX": index, "THREADS": THREADS, "GROUP": GROUP, "SLOTS": SLOTS}
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    for name in SOURCES:
        lines += [f'#line 1 "{name}.cu"', (files(__package__) / f"{name}.cu").read_text("utf-8")]
    return "\n".join(lines)


@cache
def kernel(cupy: ModuleType, real: str, index: str, name: str) -> Any:
    """A RawKernel, which CuPy compiles for each device that it is called on."""
    return cupy.RawKernel(source(real, index), name, OPTIONS)


@cache
def struct_of(word: type, count: int) -> np.dtype[Any]:
    """CuPy passes a NumPy array of one element by value."""
    return np.dtype([("fields", word, (count,))])


def ceil_div(n: int, d: int) -> int:
    return -(-n // d)


def sum_bits(terms: int) -> int:
    """The bits in each word of a Sum that leave room to add so many terms."""
    return 62 - terms.bit_length()


class Kernels:
    """The kernels for a call's dtype, whose indices can count to `largest`."""

    def __init__(self, call: Call, largest: int) -> None:
        self.cupy, self.real = call.cupy, REALS[call.dtype.itemsize]
        self.index_bytes = 4 if largest < NARROW_LIMIT else 8
        self.word: type = np.uint32 if self.index_bytes == 4 else np.uint64

    def divisor(self, value: int) -> list[int]:
        """A Divisor's fields. The multiplier's rounding changes no quotient of an n below 2**31."""
        shift = 31 + (value - 1).bit_length()
        return [value, ceil_div(1 << shift, value), shift]

    def struct(self, fields: Sequence[int]) -> np.ndarray[Any, Any]:
        return np.array(fields, self.word).view(struct_of(self.word, len(fields)))

    def launch(self, name: str, items: int, *arguments: Any) -> None:
        """Passes an int as an idx, and None as a null pointer."""
        blocks = min(ceil_div(items, THREADS), MOST_BLOCKS)
        passed = tuple(
            np.uint64(0) if each is None else self.word(each) if isinstance(each, int) else each
            for each in arguments
        )
        function = kernel(self.cupy, self.real, INDICES[self.index_bytes], name)
        function((blocks,), (THREADS,), passed)
