"""Functions from graph to graph. Each keeps the results, up to rounding."""

from collections.abc import Sequence

from ..values import Graph
from .rewriting import Pass

__all__ = ["PASSES", "Pass", "optimise"]

PASSES: tuple[Pass, ...] = ()


def optimise(graph: Graph, passes: Sequence[Pass] = PASSES) -> Graph:
    for apply in passes:
        graph = apply(graph)
    return graph
