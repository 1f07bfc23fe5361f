"""A loop along a sequence, as in a recurrent layer. Its body is compiled only once."""

from dataclasses import dataclass

import numpy as np

from ..schedule import Scheduler
from ..values import Graph, Operator, Type, Value, constant, evaluated
from ..views import Array, Buffer, planar
from .rearranging import concatenated_parts


@dataclass(frozen=True)
class Scan(Operator):
    """The inputs are sequences, with time along their first axis, and then the initial states.

    The body takes an element of each sequence and the states, and gives the next states. Those all
    have one type. The result has each of them after each time: its axes are (state, time, ...).
    """

    body: Graph
    reverse: bool = False

    def times(self, length: int) -> range:
        return range(length)[:: -1 if self.reverse else 1]

    def infer(self, *inputs: Value) -> Type:
        count, state = len(self.body.outputs), inputs[-1]
        return Type((count, inputs[0].shape[0], *state.shape), state.dtype)

    def evaluate(self, *inputs: Array) -> Array:
        count = len(self.body.outputs)
        sequences, states = inputs[:-count], list(inputs[-count:])
        history = np.empty((count, len(inputs[0]), *states[0].shape), states[0].dtype)
        for time in self.times(len(inputs[0])):
            known = dict(zip(self.body.inputs, [x[time] for x in sequences] + states, strict=True))
            for node in self.body.nodes():
                assert node.operator
                arrays = [x.array if x.is_constant else known[x] for x in node.inputs]
                known[node] = evaluated(node.operator, Type(node.shape, node.dtype), arrays)
            history[:, time] = states = [known[y] for y in self.body.outputs]
        return history

    def __call__(self, *inputs: Value) -> Value:
        if all(x.is_constant for x in inputs):  # A token cannot be made from a graph.
            with np.errstate(all="ignore"):
                return constant(self.evaluate(*[x.array for x in inputs]))
        return super().__call__(*inputs)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        """Repeats the body's steps, with their plans, on the places of each time."""
        body = Scheduler(self.body, concatenated_parts(self.body))
        count, length = node.shape[:2]
        views = [scheduler.read(x, planar(x.ndim)) for x in node.inputs]
        history = scheduler.write(node, planar(node.ndim))
        states = [(view.buffer, view.offset) for view in views[-count:]]
        # The body's buffers are renewed, since their lifetimes count its own steps.
        used = {view.buffer for step in body.steps for view in step.views}
        places = {buffer: (Buffer(buffer.size, buffer.constant), 0) for buffer in used}
        steps = [
            step._replace(workspace=step.workspace and Buffer(step.workspace.size))
            for step in body.steps
        ]
        for time in self.times(length):
            elements = [(v.buffer, v.offset + time * v.strides[0]) for v in views[:-count]]
            places.update(zip(body.inputs, elements + states, strict=True))
            start = history.offset + time * history.strides[1]
            states = [(history.buffer, start + i * history.strides[0]) for i in range(count)]
            places.update(zip(body.outputs, states, strict=True))
            for step in steps:
                moved = [view.moved(*places[view.buffer]) for view in step.views]
                scheduler.append(step._replace(views=tuple(moved)))
        return True
