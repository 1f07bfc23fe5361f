"""The check that comes before rows are looked up in a table."""

from dataclasses import dataclass

import numpy as np

from ..values import Operator, Type, Value
from ..views import Array


def whole(input: Array) -> Array:
    """Indices as integers. Torch7's networks often carry them as reals."""
    if input.dtype.kind in "iu":
        return input
    with np.errstate(invalid="ignore"):
        indices = input.astype(np.int64)
    if (indices != input).any():
        raise ValueError("input holds indices that are not whole numbers")
    return indices


@dataclass(frozen=True)
class RowNumbers(Operator):
    """Indices of any dtype as integers. One that is not the number of a row is an error."""

    rows: int

    def infer(self, x: Value) -> Type:
        return Type(x.shape, np.dtype(np.int64))

    def evaluate(self, x: Array) -> Array:
        indices = whole(x)
        if (outside := indices[(indices < 0) | (indices >= self.rows)]).size:
            last = self.rows - 1
            raise IndexError(f"input holds {outside[0]}, expected indices from 0 to {last}")
        return indices
