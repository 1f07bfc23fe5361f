"""Networks as graphs, in nngraph's manner."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._containers import Call, Router
from ._module import Node
from ._tape import Tape
from ._values import Value, added, expect_table, summed, zeros

Terms = dict[int | None, list[Value]]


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

    def _route(self, input: Value, tape: Tape) -> tuple[Value, Any]:
        if self.nInputs > 1:
            expect_table(input, self.nInputs)
        # The graph's input counts as a call at the position -1.
        calls = {-1: Call(input, input, None, tape.time, [])}
        overwritten = []  # What changed in each step's arguments since they were made.
        for position, (layer, parents, select) in enumerate(self.steps):
            sources = [calls[parent] for parent in parents or [-1]]
            held = [(source.output, source.end) for source in sources]
            if select is not None:
                held = [_selected(held, select)]
            overwritten.append([tape.overwritten(*pair) for pair in held])
            value = held[0][0] if len(held) == 1 else [value for value, _ in held]
            if layer is None:
                calls[position] = Call(value, value, None, tape.time, [])
            else:
                calls[position] = self._call(layer, value, tape)
        return calls[len(self.steps) - 1].output, (calls, overwritten)

    def _route_back(
        self,
        input: Value,
        gradOutput: Value,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        trace: Any,
    ) -> Value:
        calls, overwritten = trace
        # A value's gradient matters if the input's is wanted or parameters may have affected it.
        matters, needed = {-1: wanted}, []
        for position, (layer, parents, _) in enumerate(self.steps):
            needed.append(any(matters[p] for p in parents or [-1]) or any(overwritten[position]))
            learns = layer is not None and bool(self.modules[layer]._slots())
            matters[position] = needed[-1] or learns
        # Each value's gradients from the steps that read it, by the item that they read or None.
        pending: dict[int, Terms] = defaultdict(lambda: defaultdict(list))
        pending[len(self.steps) - 1][None].append(gradOutput)
        for position in reversed(range(len(self.steps))):
            layer, parents, select = self.steps[position]
            terms, call = pending.pop(position, {}), calls[position]
            if not matters[position]:
                continue
            gradient = _total(terms, call.output)
            if layer is not None:
                gradient = self._call_back(layer, call, gradient, scale, needed[position], tape)
            if not needed[position]:
                continue
            count = len(overwritten[position])
            if count > 1:
                expect_table(gradient, count, "gradOutput")
            parts = tape.divert(overwritten[position], gradient if count > 1 else [gradient])
            if select is not None and len(parents) > 1:
                parents, select = (parents[select],), None
            for parent, part in zip(parents or [-1], parts, strict=True):
                pending[parent][select].append(part)
        return _total(pending[-1], input) if wanted else None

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


def _selected(held: list[tuple[Value, int]], item: int) -> tuple[Value, int]:
    """One item of a step's argument, and the time at which it was made."""
    table, time = held[0] if len(held) == 1 else (held, None)
    if not isinstance(table, list) or item >= len(table):
        raise ValueError(f"a split wants item {item} of an output that has none")
    return held[item] if time is None else (table[item], time)


def _total(terms: Terms, value: Value) -> Value:
    """The gradient of `value`, with zeros for the items that nothing used."""
    gradient = summed(terms.pop(None, []))
    if terms:
        gradient = added(gradient, [summed(terms.get(i, [])) for i in range(len(value))])
    return _filled(gradient, value)


def _filled(gradient: Value, value: Value) -> Value:
    """`gradient`, with zeros for the items of `value` that nothing used."""
    if gradient is None:
        return zeros(value)
    if isinstance(gradient, list):
        return [_filled(g, v) for g, v in zip(gradient, value, strict=True)]
    return gradient
