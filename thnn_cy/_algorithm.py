"""Chooses the convolution algorithm."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from ._core.bridge import CONVOLUTION

# In the order of the C header's THNN_CONVOLUTION_ values.
Algorithm = Literal["auto", "direct", "mm", "virtual_mm", "winograd"]
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)


@contextmanager
def use_convolution(algorithm: Algorithm) -> Iterator[None]:
    """Inside the block, this thread's or asyncio task's convolutions use `algorithm`.

    "auto" picks by shape. "direct" slides the kernel over the image, "mm" unfolds strips of it and
    multiplies, and "virtual_mm" multiplies without unfolding. "winograd" multiplies in a
    transformed domain; where that does not apply, the call takes another algorithm.
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(
            f"use_convolution: algorithm is {algorithm!r}, expected one of {', '.join(ALGORITHMS)}"
        )
    token = CONVOLUTION.set(ALGORITHMS.index(algorithm))
    try:
        yield
    finally:
        CONVOLUTION.reset(token)
