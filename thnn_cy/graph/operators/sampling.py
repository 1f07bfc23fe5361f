"""Operators that interpolate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..values import Operator, Type, Value
from ..views import Array
from .checks import check_axes, with_length


class Taps(NamedTuple):
    """Along `axis`, output o is the sum over t of weights[o, t] * input[indices[o, t]].

    Without weights there is one tap, which is copied.
    """

    axis: int
    indices: Array
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class Resample(Operator):
    """Resizing of any kind, and adaptive averages: a sparse matrix for each of some axes."""

    taps: tuple[Taps, ...]

    # The arrays can be neither compared nor hashed.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self, x: Value) -> Type:
        check_axes(x, [taps.axis for taps in self.taps])
        shape = x.shape
        for axis, indices, _ in self.taps:
            if indices.size and not 0 <= indices.min() <= indices.max() < shape[axis]:
                raise ValueError(f"axis {axis} of {x.shape} lacks elements to resample")
            shape = with_length(shape, axis, len(indices))
        return Type(shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        for axis, indices, weights in self.taps:
            x = np.moveaxis(x, axis, -1)
            x = x[..., indices[:, 0]] if weights is None else (x[..., indices] * weights).sum(-1)
            x = np.moveaxis(x, -1, axis)
        return x
