"""The native steps that only move elements, whatever their dtype."""

from typing import Any

import numpy as np

from .native import engine
from .views import View

REALS = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


def mover(dtype: np.dtype[Any]) -> Any:
    """The engine that moves elements of this size, or None."""
    return engine("reorder", REALS[dtype.itemsize]) if dtype.itemsize in REALS else None


def plan_copy(source: View, target: View) -> Any:
    """A Runnable for views of one shape and dtype, or None to leave the copy to NumPy."""
    module = mover(source.dtype)
    return module and module.KeptCopy(source.stand_in(), target.stand_in())
