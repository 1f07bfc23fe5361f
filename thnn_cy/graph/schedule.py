"""Turns a graph into steps, and gives each value a place in a buffer."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .copying import plan_copy
from .values import Graph, Operator, Type, Value, evaluated
from .views import Array, Buffer, Fit, Order, View, new_view, planar


class Step(NamedTuple):
    """Either `plan` or `function` gets the views' arrays."""

    node: Value
    views: tuple[View, ...]
    algorithm: str
    plan: Any = None  # An engine's Runnable.
    workspace: Buffer | None = None
    function: Callable[..., object] | None = None

    def work(self) -> tuple[int, int]:
        """Its multiply-adds, and the bytes of its operands. A copy only serves its node."""
        node = self.node
        if self.algorithm.endswith("copy") or not node.operator:
            return 0, sum(math.prod(view.shape) * view.dtype.itemsize for view in self.views)
        operands = sum(value.size * value.dtype.itemsize for value in (*node.inputs, node))
        return node.operator.multiply_adds(*node.inputs), operands


class Part(NamedTuple):
    """A range along one axis of a larger value, such as an input of a concatenation."""

    whole: Value
    axis: int
    indices: range


def run_definition(operator: Operator, result: Type, output: Array, *inputs: Array) -> None:
    output[...] = evaluated(operator, result, inputs)


class Scheduler:
    """An operator's `schedule` calls `read` and `write` for its views, and `run` for each step."""

    def __init__(self, graph: Graph, parts: dict[Value, Part]) -> None:
        """A value in `parts` is written straight into its whole, if its step can do that."""
        self.parts = parts
        self.steps: list[Step] = []
        self.views = {x: new_view(x.shape, x.dtype, planar(x.ndim)) for x in graph.inputs}
        self.copies: dict[tuple[Value, Order], View] = {}
        self.overwrites: list[tuple[Buffer, Buffer]] = []  # See `may_overwrite`.
        self.inputs = [self.views[value].buffer for value in graph.inputs]
        for node in graph.nodes():
            self.add(node)
        self.outputs: dict[Buffer, Value] = {}
        for output in graph.outputs:
            self.node = output
            self.outputs[self.own_buffer(output)] = output

    def add(self, node: Value) -> None:
        assert node.operator
        self.node = node  # The one that new steps belong to.
        if not node.size:
            self.write(node, planar(node.ndim))
        elif not node.operator.schedule(self, node):
            inputs = [self.view(value) for value in node.inputs]
            like = next((view for view in inputs if view.shape == node.shape), None)
            output = self.write(node, like.order if like else planar(node.ndim), Fit.ANY)
            result = Type(node.shape, node.dtype)
            self.call(functools.partial(run_definition, node.operator, result), output, *inputs)

    def view(self, value: Value) -> View:
        """Where a constant or an earlier value lies."""
        if value not in self.views:
            self.views[value] = constant_view(value.array, planar(value.ndim))
        return self.views[value]

    def read(self, value: Value, order: Order, fit: Fit = Fit.DENSE) -> View:
        """A view of the value that fits the order: where it lies, or else a copy."""
        if not value.is_constant and self.views[value].fits(order, fit):
            return self.views[value]
        if (value, order) not in self.copies:
            if value.is_constant:
                self.copies[value, order] = constant_view(value.array, order)
            else:
                self.copies[value, order] = new_view(value.shape, value.dtype, order)
                self.copy(self.views[value], self.copies[value, order])
        return self.copies[value, order]

    def write(self, value: Value, order: Order, fit: Fit = Fit.DENSE) -> View:
        """Gives a node its place. The first part of a whole to be written decides their order."""
        chain = [value]
        while chain[-1] in self.parts and chain[-1] not in self.views:
            chain.append(self.parts[chain[-1]].whole)
        whole = chain.pop()
        view = self.views.get(whole) or new_view(whole.shape, whole.dtype, order)
        placed = {whole: view}
        for part in reversed(chain):
            view = placed[part] = view.sliced(*self.parts[part][1:])
        if not view.fits(order, fit):
            placed = {value: new_view(value.shape, value.dtype, order)}
        self.views.update(placed)
        return placed[value]

    def alias(self, value: Value, view: View) -> None:
        """Makes a node a view of memory that is already written."""
        self.views[value] = view

    def run(self, plan: Any, *views: View, algorithm: str = "") -> None:
        """Adds a native step. The plan was made from the views' stand-ins, in this order."""
        algorithm = algorithm or getattr(plan, "algorithm", "native")
        self.append(Step(self.node, views, algorithm, plan, Buffer(plan.workspace_bytes)))

    def may_overwrite(self, source: View, target: View) -> None:
        """Tells that the latest step works if its target lies exactly where its source does."""
        uses = sum(view.buffer is source.buffer for view in self.steps[-1].views)
        if uses == 1 and source[1:] == target[1:] and target.buffer.first == len(self.steps) - 1:
            self.overwrites.append((source.buffer, target.buffer))

    def call(self, function: Callable[..., object], *views: View, algorithm: str = "NumPy") -> None:
        """Adds a step that runs in Python."""
        self.append(Step(self.node, views, algorithm, function=function))

    def copy(self, source: View, target: View) -> None:
        if source == target or 0 in source.shape:
            return
        if plan := plan_copy(source, target):
            self.run(plan, source, target, algorithm="copy")
        else:
            self.call(np.copyto, target, source, algorithm="NumPy copy")

    def append(self, step: Step) -> None:
        for buffer in (*(view.buffer for view in step.views), step.workspace):
            if buffer:
                buffer.last = len(self.steps)
                buffer.first = buffer.last if buffer.first < 0 else buffer.first
        self.steps.append(step)

    def own_buffer(self, output: Value) -> Buffer:
        """A buffer that holds this output in C order, and nothing else that the caller has."""
        view, fresh = self.view(output), new_view(output.shape, output.dtype, planar(output.ndim))
        buffer = view.buffer
        taken = buffer.first < 0 or buffer in self.outputs or buffer in self.inputs
        if (
            not taken
            and buffer.constant is None
            and buffer.size == fresh.buffer.size
            and view.fits(planar(output.ndim))
        ):
            return buffer
        self.copy(view, fresh)
        return fresh.buffer


def constant_view(array: Array, order: Order) -> View:
    view = new_view(array.shape, array.dtype, order)
    view.buffer.constant = np.require(array.transpose(order), requirements=["C", "A"])
    return view
