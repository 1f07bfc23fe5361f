"""Resizing, which is a table of taps for each axis that changes."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..operators.grid_sampling import cubic
from ..operators.sampling import Resample, Taps
from ..values import Value, allow_constant
from ..views import Array


class Filter(NamedTuple):
    mode: Literal["linear", "cubic"]
    antialias: bool
    cubic_coefficient: float
    exclude_outside: bool

    def taps(self, x: Value, axis: int, at: Array, scale: float) -> Taps:
        """`at` is where each output lies in the axis, which grows by the factor `scale`.

        Against aliasing, the kernel is stretched by as much as the axis shrinks.
        """
        shrinking = min(scale, 1) if self.antialias and len(at) else 1
        radius = math.ceil((2 if self.mode == "cubic" else 1) / shrinking)
        allow_constant((len(at), 2 * radius), np.dtype(np.int64))
        indices = np.floor(at).astype(np.int64)[:, None] + np.arange(1 - radius, 1 + radius)
        distance = abs(indices - at[:, None]) * shrinking
        if self.mode == "cubic":
            weights = cubic(distance, self.cubic_coefficient)
        else:
            weights = np.maximum(1 - distance, 0)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < x.shape[axis])
        weights /= weights.sum(1, keepdims=True)
        return Taps(axis, indices.clip(0, x.shape[axis] - 1), weights.astype(x.dtype))


def resampled(x: Value, taps: list[Taps]) -> Value:
    return Resample(tuple(sorted(taps, key=lambda each: each.axis)))(x) if taps else x


def adaptive_taps(axis: int, length: int, outputs: int) -> Taps:
    """A window that is shorter than the others repeats its last tap, which shares its weight."""
    starts = np.arange(outputs)[:, None] * length // outputs
    counts = -(-np.arange(1, outputs + 1)[:, None] * length // outputs) - starts
    taps = np.arange(counts.max())
    repeats = np.where(taps < counts - 1, 1, len(taps) - counts + 1)
    return Taps(axis, starts + np.minimum(taps, counts - 1), 1 / (counts * repeats))
