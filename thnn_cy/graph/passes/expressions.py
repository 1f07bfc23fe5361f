"""Joins the elementwise nodes that no other operator has absorbed into expressions."""

from dataclasses import dataclass

from ..operators.expression import MOST_ARRAYS, DType, Fusable, Recorder, is_number
from ..values import Graph, Value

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


def arrays_of(node: Value) -> set[Value]:
    return {x for x in node.inputs if not is_number(x)}


def find_groups(nodes: list[Value], outputs: tuple[Value, ...]) -> dict[Value, Group]:
    """Each group by its result. A node joins the one that has all of its readers."""
    groups: dict[Value, Group] = {}
    readers: dict[Value, Group | None] = dict.fromkeys(outputs)  # None stands for any others.
    for node in reversed(nodes):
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
    nodes = list(graph.nodes())
    groups = {r: g for r, g in find_groups(nodes, graph.outputs).items() if len(g.nodes) > 1}
    absorbed = {node for group in groups.values() for node in group.nodes[1:]}
    replaced: dict[Value, Value] = {}
    for node in nodes:
        if node in absorbed:
            continue
        operator, inputs = node.operator, node.inputs
        if group := groups.get(node):
            recorder = Recorder(group.dtypes[0])
            operator, inputs = recorder.expression(group.nodes[::-1]), tuple(recorder.inputs)
        inputs = tuple([replaced.get(x, x) for x in inputs])
        if group or inputs != node.inputs:
            replaced[node] = Value(operator, inputs, node.shape, node.dtype, node.label)
    return Graph(graph.inputs, tuple(replaced.get(x, x) for x in graph.outputs))
