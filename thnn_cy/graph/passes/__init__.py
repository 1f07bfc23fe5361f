"""Functions from graph to graph. Each keeps the results, up to rounding."""

from collections.abc import Sequence

from ..values import Graph
from .chaining import chain_layers
from .rewriting import Pass

__all__ = ["PASSES", "Pass", "optimise"]

PASSES: tuple[Pass, ...] = (chain_layers,)


def optimise(graph: Graph, passes: Sequence[Pass] = PASSES) -> Graph:
    for apply in passes:
        graph = apply(graph)
    return graph
