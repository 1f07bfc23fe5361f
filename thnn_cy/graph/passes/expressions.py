"""Joins the elementwise nodes that no other operator has absorbed into expressions."""

from dataclasses import dataclass

from ..operators.expression import MOST_ARRAYS, DType, Fusable, Recorder
from ..values import Graph, Value
from .rewriting import substitute

MOST_NODES = 20  # More would make the engine's registers so short that dispatch begins to cost.


@dataclass(eq=False)
class Group:
    """Nodes of one shape, from the result backwards. Only the result is read from outside."""

    nodes: list[Value]
    dtypes: list[DType]
    arrays: set[Value]  # The inputs, apart from single constants.

    def admit(self, node: Value, dtypes: list[DType]) -> bool:
        """A smaller node is refused, since its work would be repeated along the broadcast."""
        dtypes = [dtype for dtype in self.dtypes if dtype in dtypes]
        if not dtypes or node.size != self.nodes[0].size or len(self.nodes) == MOST_NODES:
            return False
        arrays = self.arrays - {node} | arrays_of(node)
        if len(arrays) > MOST_ARRAYS:
            return False
        self.nodes.append(node)
        self.dtypes, self.arrays = dtypes, arrays
        return True

    def expression(self) -> Value:
        recorder = Recorder(self.dtypes[0])
        operator = recorder.expression(self.nodes[::-1])
        return self.nodes[0].remade(operator, tuple(recorder.inputs))


def arrays_of(node: Value) -> set[Value]:
    return {x for x in node.inputs if x.number is None}


def find_groups(graph: Graph) -> dict[Value, Group]:
    """Each group by its result. A node joins the one that has all of its readers."""
    groups: dict[Value, Group] = {}
    readers: dict[Value, Group | None] = dict.fromkeys(graph.outputs)  # None means any others.
    for node in reversed(graph.nodes()):
        group = None
        fusable = node.operator if isinstance(node.operator, Fusable) and node.size else None
        if fusable and (dtypes := fusable.working_dtypes(node)):
            group = readers[node]
            if not (group and group.admit(node, dtypes)):
                group = groups[node] = Group([node], dtypes, arrays_of(node))
        for x in node.inputs:
            readers[x] = group if readers.get(x, group) is group else None
    return groups


def fuse_expressions(graph: Graph) -> Graph:
    groups = find_groups(graph).items()
    return substitute(graph, {y: group.expression() for y, group in groups if len(group.nodes) > 1})
