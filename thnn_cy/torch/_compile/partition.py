"""Rewrites Dynamo's graph, so that each run of nodes with lowerings is one call of a segment.

A segment only makes new tensors. Whatever else must be as in eager PyTorch is left to it: a node
that changes a tensor from outside its segment stays, and a view that is needed outside is taken
again, by its own node, from the segment's inputs or outputs.
"""

import functools
import operator
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import fx

from ...graph.program import Arenas
from ...graph.values import Value, constant, placeholder
from .lowerings import REFUSALS, lower, require
from .recording import UNKNOWN, Number, Record
from .segment import Segment
from .serving import eagerly
from .slots import Call, Slot, found
from .weights import CONVOLUTION, kept_weights

# A segment takes as long to start as PyTorch takes for this many elements, and a call of PyTorch's
# as long as for the second number. Below the third, the switch gains less than it takes to turn on.
SEGMENT_OVERHEAD, CALL_OVERHEAD, LEAST_SERVED = 30_000, 4_000, 1 << 16


def blank(slot: Slot) -> Value:
    """Stands for a constant in a trial."""
    return constant(np.broadcast_to(np.ones((), slot.dtype), slot.shape))


class Span:
    """A run of nodes that can be lowered. It finds that out by a trial without the weights."""

    def __init__(self, weights: set[fx.Node]) -> None:
        self.weights = weights
        self.nodes: dict[fx.Node, None] = {}
        self.calls: list[Call] = []
        self.inputs: dict[fx.Node, Slot] = {}
        self.values: dict[Slot, Value] = {}
        self.foreign: set[int] = set()  # The storages of its inputs.
        self.tensors: dict[int, set[int]] = defaultdict(set)  # Those on each of its own storages.
        # By tensor: the latest slot of each that owns its storage, and the first node to give it.
        self.latest: dict[int, Slot] = {}
        self.owners: dict[int, fx.Node] = {}
        self.changers: dict[fx.Node, fx.Node] = {}  # The owner that an in-place node stands for.

    def add(self, record: Record, numbers: dict[fx.Node, Any]) -> bool:
        """Whether it took the node. If not, it is as it was."""
        node, result = record.node, record.result
        outside = {n: x for n, x in record.inputs.items() if not (n in self.nodes or n in numbers)}
        try:
            require(record.calls is not None and result is not UNKNOWN)
            require(all(isinstance(x, Slot) for x in outside.values()))
            foreign = self.foreign | {x.storage for x in outside.values()}
            made = self.trial(record, outside, foreign)
            results = found(Slot, result)
            require(all(x in made or x in self.values for x in results))
            fresh = [x for x in results if x.storage not in foreign and not self.tensors[x.storage]]
            changes = self.check_results(record, fresh)
        except REFUSALS:
            return False
        self.nodes[node] = None
        self.calls += record.calls or []
        self.inputs |= outside
        self.values |= made
        self.foreign = foreign
        for x in results:
            self.tensors[x.storage].add(x.tensor)
        self.latest |= {x.tensor: x for x in (results if changes else fresh)}
        if changes:
            self.changers[node] = self.owners[result.tensor]
        elif isinstance(result, Slot) and result.tensor in self.latest:
            self.owners.setdefault(result.tensor, node)
        return True

    def pieces(self) -> "list[Span | fx.Node]":
        """Itself, or its nodes if they are too little work for a segment."""
        work = sum(CALL_OVERHEAD + sum(x.size for x in call.inputs) for call in self.calls)
        convolves = any(call.operator is CONVOLUTION for call in self.calls)
        return [self] if convolves or work > SEGMENT_OVERHEAD else [*self.nodes]

    def trial(
        self, record: Record, outside: dict[fx.Node, Slot], foreign: set[int]
    ) -> dict[Slot, Value]:
        """The values that the node adds."""
        made = {
            x: blank(x) if node in self.weights else placeholder(x.shape, x.dtype)
            for node, x in outside.items()
            if x not in self.values
        }
        for call in record.calls or []:
            results = lower(call, ChainMap(made, self.values), blank)
            for x in call.written:  # No other tensor may show the change, and none is read again.
                require(x.storage not in foreign and self.tensors[x.storage] <= {x.tensor})
                made = {other: value for other, value in made.items() if other.storage != x.storage}
            made |= results
        return made

    def check_results(self, record: Record, fresh: list[Slot]) -> bool:
        """Refuses results that a segment could not give. Returns whether the node is in place."""
        result = record.result
        require(all(x.is_dense and not x.offset for x in fresh))
        if fresh and not isinstance(result, Slot):
            require(len({x.storage for x in fresh}) == len(result))
            require(all(user.target is operator.getitem for user in record.node.users))
        changed = {x.tensor for call in record.calls or [] for x in call.written} & set(self.latest)
        require(not changed or (isinstance(result, Slot) and changed == {result.tensor}))
        return bool(changed)


class Writer:
    """Makes a new graph out of nodes of Dynamo's, with numbers in the place of some."""

    def __init__(self, numbers: dict[fx.Node, Any]) -> None:
        self.graph, self.counterparts = fx.Graph(), dict(numbers)

    def copy(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            copied = self.graph.node_copy(node, self.counterparts.__getitem__)
            self.counterparts.setdefault(node, copied)

    def function(self, attributes: dict[str, Any]) -> Callable[..., Any]:
        return eagerly(fx.GraphModule(attributes, self.graph), LEAST_SERVED)


def in_pytorch(
    nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node], numbers: dict[fx.Node, Any]
) -> Callable[..., Any]:
    writer = Writer(numbers)
    writer.counterparts |= {node: writer.graph.placeholder(node.name) for node in inputs}
    writer.copy(nodes)
    writer.graph.output([writer.counterparts[node] for node in outputs])
    return writer.function({})


def split(
    records: list[Record], weights: set[fx.Node], numbers: dict[fx.Node, Any]
) -> list[Span | fx.Node]:
    """The spans, and between them the nodes that stay in PyTorch."""
    pieces: list[Span | fx.Node] = []
    span = Span(weights)
    for record in records:
        if record.node in numbers and record.node.op != "placeholder":
            continue
        if not span.add(record, numbers):
            pieces += [*span.pieces(), record.node]
            span = Span(weights)
    return pieces + span.pieces()


def needed_nodes(pieces: list[Span | fx.Node]) -> set[fx.Node]:
    """The nodes whose results have to exist as tensors."""
    needed: set[fx.Node] = set()
    for piece in reversed(pieces):
        if isinstance(piece, fx.Node):
            needed.update(piece.all_input_nodes)
            continue
        owners = set(piece.owners.values())
        for node in reversed(piece.nodes):
            if node in needed and node not in owners:
                needed.update(
                    [piece.changers[node]] if node in piece.changers else node.all_input_nodes
                )
        if needed & owners:
            needed.update(piece.inputs)
    return needed


def partitioned(
    module: fx.GraphModule, records: list[Record], arenas: Arenas
) -> Callable[..., Any]:
    """A function that does what the module does, on inputs of the recorded types."""
    numbers = {r.node: r.result.value for r in records if isinstance(r.result, Number)}
    weights = kept_weights(records)
    pieces = [*split(records, weights, numbers), module.graph.output_node()]
    needed, writer = needed_nodes(pieces), Writer(numbers)
    graph, counterparts = writer.graph, writer.counterparts
    attributes = {
        node.target: operator.attrgetter(node.target)(module)
        for node in module.graph.nodes
        if node.op in ("get_attr", "call_module")
    }
    for piece in pieces:
        if isinstance(piece, fx.Node):
            writer.copy([piece])
            continue
        outputs = {node: piece.latest[x] for x, node in piece.owners.items() if node in needed}
        if outputs:
            name = f"thnn_cy_segment_{len(attributes)}"
            attributes[name] = Segment(
                piece.calls,
                list(piece.inputs.values()),
                [node in weights for node in piece.inputs],
                list(outputs.values()),
                functools.partial(in_pytorch, [*piece.nodes], [*piece.inputs], [*outputs], numbers),
                arenas,
            )
            inputs = [counterparts[node] for node in piece.inputs]
            results = graph.call_method("run", (graph.get_attr(name), *inputs))
            for position, node in enumerate(outputs):
                counterparts[node] = graph.call_function(operator.getitem, (results, position))
        for node in piece.nodes:
            if node in needed and node in piece.changers:
                counterparts[node] = counterparts[piece.changers[node]]
            elif node in needed and node not in outputs:
                writer.copy([node])
    return writer.function(attributes)
