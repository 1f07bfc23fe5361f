"""The loop that a pass is written with."""

from collections import Counter
from collections.abc import Callable

from ..values import TRACE, Graph, Trace, Value

Pass = Callable[[Graph], Graph]
# How often each value is an input or an output. It may be too high after a replacement, and it is 0
# for a value that a rule has only just made. It should guide speed, never decide a result.
Readers = Counter[Value]
Rule = Callable[[Value, Readers], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Offers each node to the rule, after its inputs, and puts any result in its place."""
    nodes = list(graph.nodes())
    readers = Counter(value for node in nodes for value in node.inputs)
    readers.update(graph.outputs)
    replaced: dict[Value, Value] = {}
    state = Trace()
    token = TRACE.set(state)
    try:
        for old in nodes:
            node, state.label = old, old.label
            inputs = tuple([replaced.get(value, value) for value in old.inputs])
            if inputs != old.inputs:
                assert old.operator
                node = old.remade(old.operator, inputs)
                readers[node] = readers[old]
            if node.operator and (result := rule(node, readers)) and result is not node:
                assert (result.shape, result.dtype) == (old.shape, old.dtype)
                # A value that was there before loses this node as a reader, and gains its readers.
                readers[result] = max(readers[result] - 1, 0) + readers[old]
                node = result
            if node is not old:
                replaced[old] = node
    finally:
        TRACE.reset(token)
    return Graph(graph.inputs, tuple(replaced.get(value, value) for value in graph.outputs))
