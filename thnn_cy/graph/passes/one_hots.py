"""Turns the product of one-hot rows and a constant matrix into a lookup, as an embedding is."""

import numpy as np

from ..operators.elementwise import Cast
from ..operators.indexing import Lookup
from ..operators.matmul import Matmul
from ..operators.rearranging import Broadcast, Reshape
from ..values import Graph, Value, constant
from .matching import either_way
from .rewriting import Readers, rewrite

MOST_CLASSES = 2048  # Making the table takes memory for the square of their number.


def hot_indices(rows: Value) -> Value | None:
    """The x, without its last axis of 1, of rows that are `x == arange(classes)` as numbers."""
    if not isinstance(rows.operator, Cast):
        return None
    for x, classes in either_way(rows.inputs[0], "equal"):
        x = x.inputs[0] if isinstance(x.operator, Broadcast) else x
        if (
            x.dtype in (np.int32, np.int64)
            and x.shape == (*rows.shape[:-1], 1)
            and classes.is_constant
            and classes.shape[-1:] == rows.shape[-1:]
            and (classes.array == np.arange(rows.shape[-1])).all()
        ):
            return Reshape(rows.shape[:-1])(x)
    return None


def look_up(node: Value, _: Readers) -> Value | None:
    """The table has the node's result for each class, and then for a row of zeros."""
    match node.operator, node.inputs:
        case Matmul() as product, (rows, weight) if weight.is_constant and weight.ndim == 2:
            classes = rows.shape[-1]
            if node.size and classes <= MOST_CLASSES and (indices := hot_indices(rows)):
                every_row = constant(np.eye(classes + 1, classes, dtype=rows.dtype))
                return Lookup()(product(every_row, weight), indices)
    return None


def look_up_one_hots(graph: Graph) -> Graph:
    return rewrite(graph, look_up)
