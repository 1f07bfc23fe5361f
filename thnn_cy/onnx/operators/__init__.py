"""ONNX's operators, spelt in the graph's. Importing this registers them, and needs NumPy alone.

A lowering says what its operator means as plainly as it can, and leaves fusion to the passes.
`registry.py` tells how its signature describes the operator.
"""

from . import (  # noqa: F401 (each registers its operators)
    einsum,
    elementwise,
    indexing,
    normalisation,
    products,
    recurrent,
    reductions,
    sampling,
    shapes,
    softmax,
    windows,
)
from .registry import OPERATORS

__all__ = ["OPERATORS"]
