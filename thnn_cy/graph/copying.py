"""The native steps that only move elements, whatever their dtype."""

import math
from typing import Any

import numpy as np

from .native import engine
from .views import Order, View, new_view, planar

REALS = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


def mover(dtype: np.dtype[Any]) -> Any:
    """The engine that moves elements of this size, or None."""
    return engine("reorder", REALS[dtype.itemsize]) if dtype.itemsize in REALS else None


def plan_copy(source: View, target: View) -> Any:
    """A Runnable for views of one shape and dtype, or None to leave the copy to NumPy."""
    module = mover(source.dtype)
    return module and module.KeptCopy(source.stand_in(), target.stand_in())


def plan_gather(source: View, order: Order, axis: int, indices: View) -> Any:
    """A Runnable for a source that is dense in this order, dense indices, and a dense target.

    The target has the indices' axes in the place of `axis`. An index out of range takes the last.
    """
    place, count = order.index(axis), math.prod(indices.shape)
    outer = math.prod(source.shape[i] for i in order[:place])
    inner = math.prod(source.shape[i] for i in order[place + 1 :])
    return mover(source.dtype).KeptGather(
        new_view((outer, source.shape[axis], inner), source.dtype, planar(3)).stand_in(),
        new_view((count,), indices.dtype, planar(1)).stand_in(),
        new_view((outer, count, inner), source.dtype, planar(3)).stand_in(),
    )
