"""Networks as graphs, in nngraph's manner."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ._containers import Call, Router, is_needed, starts_in_place
from ._module import Module
from ._values import Value, added, copied, expect_table, zeros


class Node:
    """A place in a graph. `layer(parent)` makes one, and `layer()` makes an input."""

    def __init__(self, module: Module | None, *parents: "Node | list[Node]") -> None:
        self.module = module
        self.parents: list[Node] = []
        for item in parents:
            self.parents += item if isinstance(item, list) else [item]
        self.select: int | None = None
        if not all(isinstance(parent, Node) for parent in self.parents):
            raise TypeError("calling a layer links graph nodes; to run it, call its forward()")

    def split(self, count: int) -> "list[Node]":
        """A node for each of the `count` items of this node's output."""
        items = [Node(None, self) for _ in range(count)]
        for position, item in enumerate(items):
            item.select = position
        return items


class Step(NamedTuple):
    """One node of a built graph.

    Its argument is its one parent's value, or the list of its parents' values, or with no
    parents the graph's input. Its value is item `select` of that, or the output of
    `modules[layer]`, or with neither the argument itself.
    """

    layer: int | None
    parents: tuple[int, ...]
    select: int | None = None


class gModule(Router, fields="nInputs"):
    """The graph between the nodes `inputs` and `outputs`. Several of either make a list.

    `steps` holds the nodes in running order, as nngraph's `forwardnodes` does. Parents are
    positions in it, and the last step's value is the output.
    """

    nInputs = 1
    steps: list[Step]

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        if not inputs or not outputs or any(node.parents for node in inputs):
            raise ValueError("gModule needs outputs, and inputs that have no parents")
        self.nInputs, self.modules, self.steps = len(inputs), [], []
        source = Node(None)
        feeds = source.split(len(inputs)) if len(inputs) > 1 else [source]
        fed = {node: [feed] for node, feed in zip(inputs, feeds, strict=True)}
        placed: dict[Node, int] = {}
        stack = [Node(None, list(outputs))]
        while stack:
            node = stack[-1]
            parents = fed.get(node, node.parents)
            if not parents and node is not source:
                raise ValueError(f"the node of {node.module!r} has no parents and is no input")
            if waiting := [parent for parent in parents if parent not in placed]:
                stack.append(waiting[0])
                continue
            placed[stack.pop()] = len(self.steps)
            layer = None if node.module is None else len(self.modules)
            self.steps.append(Step(layer, tuple(placed[p] for p in parents), node.select))
            self.modules += [] if node.module is None else [node.module]
        for position, node in enumerate(inputs):
            if node not in placed:
                raise ValueError(f"no output depends on inputs[{position}]")

    @classmethod
    def from_steps(cls, modules: list[Module], steps: list[Step], nInputs: int = 1) -> Self:
        return cls._of({"modules": modules, "steps": steps, "nInputs": nInputs})

    def updateOutput(self, input: Value) -> Value:
        if self.nInputs > 1:
            expect_table(input, self.nInputs)
        self._saved = None
        calls: list[Call] = []
        for layer, parents, select in self.steps:
            values = [calls[parent][1] for parent in parents] or [input]
            value = values[0] if len(values) == 1 else values
            if select is not None:
                if not isinstance(value, list) or select >= len(value):
                    raise ValueError(f"a split wants item {select} of an output that has none")
                calls.append((value, value[select], None))
            elif layer is None:
                calls.append((value, value, None))
            else:
                spare = starts_in_place(self.modules[layer]) and self._must_spare(parents)
                calls.append(self._call(layer, copied(value) if spare else value))
        self._saved = calls
        return calls[-1][1]

    def _must_spare(self, parents: tuple[int, ...]) -> bool:
        """Whether the first parent will need its output again, and no other step reads that."""
        layer = self.steps[parents[0]].layer if parents else None
        if layer is None or not is_needed([self.modules[layer]]):
            return False
        return sum(step.parents.count(parents[0]) for step in self.steps) == 1

    def _backward(self, input: Value, gradOutput: Value, scale: float | None, wanted: bool) -> Any:
        calls = self._recall()
        # A step's gradient matters if the input's is wanted or parameters lie at or before it.
        matters: list[bool] = []
        for layer, parents, _ in self.steps:
            before = wanted or any(matters[parent] for parent in parents)
            matters.append(before or (layer is not None and bool(self.modules[layer]._slots())))
        gradients: dict[int, Value] = {len(calls) - 1: gradOutput}
        gradInput = None
        for position in reversed(range(len(calls))):
            layer, parents, select = self.steps[position]
            gradient = gradients.pop(position, None)
            if gradient is None or not matters[position]:
                continue
            needed = wanted or any(matters[parent] for parent in parents)
            argument, value, _ = calls[position]
            if select is not None:
                gradient = [gradient if i == select else None for i in range(len(argument))]
            elif layer is not None:
                gradient = _filled(gradient, value)
                gradient = self._call_back(layer, calls[position], gradient, scale, needed)
            if not needed:
                continue
            if not parents:
                gradInput = added(gradInput, gradient)
                continue
            if len(parents) > 1:
                expect_table(gradient, len(parents), "gradOutput")
            for parent, part in zip(
                parents, gradient if len(parents) > 1 else [gradient], strict=True
            ):
                gradients[parent] = added(gradients.get(parent), part)
        return _filled(gradInput, input) if wanted else None

    def __repr__(self) -> str:
        lines, names = ["gModule"], list[str]()
        for layer, parents, select in self.steps:
            name = ", ".join(names[parent] for parent in parents) or "input"
            name = f"[{name}]" if len(parents) > 1 else name
            if layer is not None:
                lines.append(f"({layer}) {name} -> {self.modules[layer]!r}".replace("\n", "\n  "))
                name = f"({layer})"
            names.append(name if select is None else f"{name}[{select}]")
        return "\n  ".join([*lines, f"output: {names[-1]}"])


def _filled(gradient: Value, value: Value) -> Value:
    """`gradient`, with zeros for the items of `value` that nothing used."""
    if gradient is None:
        return zeros(value)
    if isinstance(gradient, list):
        return [_filled(g, v) for g, v in zip(gradient, value, strict=True)]
    return gradient
