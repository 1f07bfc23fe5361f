"""The two loops that passes are written with."""

from collections import Counter
from collections.abc import Callable, Mapping

from ..values import TRACE, Graph, Trace, Value

Pass = Callable[[Graph], Graph]
# How often each value is an input or an output. It may be too high after a replacement, and it is 0
# for a value that a rule has only just made. It should guide speed, never decide a result.
Readers = Counter[Value]
Rule = Callable[[Value, Readers], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Offers each node to the rule, after its inputs, and puts any result in its place."""
    readers = graph.readers.copy()
    replaced: dict[Value, Value] = {}
    renewed, state = replaced.keys(), Trace()
    token = TRACE.set(state)
    try:
        for old in graph.nodes():
            node, state.label = old, old.label
            if not renewed.isdisjoint(old.inputs):
                assert old.operator
                inputs = tuple([replaced.get(value, value) for value in old.inputs])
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
    return with_outputs(graph, replaced)


def substitute(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """For a pass that studies the whole graph first, and then puts values in the place of nodes.

    A replacement is a node or two on top of values that come before the node in this graph.
    """
    if not replacements:
        return graph
    renewed: dict[Value, Value] = {}
    for node in graph.nodes():
        renewed[node] = renew(replacements.get(node, node), renewed)
    return with_outputs(graph, renewed)


def renew(value: Value, renewed: dict[Value, Value]) -> Value:
    """The value on top of its inputs' successors."""
    if value.operator and value not in renewed:
        inputs = tuple([renew(x, renewed) for x in value.inputs])
        renewed[value] = value if inputs == value.inputs else value.remade(value.operator, inputs)
    return renewed.get(value, value)


def with_outputs(graph: Graph, replaced: Mapping[Value, Value]) -> Graph:
    outputs = tuple(replaced.get(value, value) for value in graph.outputs)
    return graph if outputs == graph.outputs else Graph(graph.inputs, outputs)
