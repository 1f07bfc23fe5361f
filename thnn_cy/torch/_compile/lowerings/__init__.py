"""ATen's operators, spelt in the graph's. `registry.py` tells how a lowering is written."""

from . import arithmetic, layers, sampling, shapes  # noqa: F401 (each registers its operators)
from .registry import REFUSALS, lower, lowering_of, require

__all__ = ["REFUSALS", "lower", "lowering_of", "require"]
