"""What the writers of ONNX files and of PyTorch modules start from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .operators.checks import with_rank
from .operators.elementwise import Elementwise
from .operators.portable import Cut
from .operators.rearranging import Broadcast, Reshape, Slice, Transpose
from .sizes import Axis, Size, Undecided, checking, free, positive
from .values import TRACE, Graph, Operator, Trace, Type, Value, placeholder

# What a trace raises if the network needs an axis to keep the example's length.
MISFITS = Undecided, ValueError, TypeError, IndexError
Tracer = Callable[[list[Value]], Graph]
Place = tuple[int, int]  # An axis and its length, which stand for that axis of several inputs.


class Weight(NamedTuple):
    name: str  # Such as "3.1.bias".
    array: np.ndarray[Any, Any]
    learns: bool


class Portable(NamedTuple):
    """A graph whose shapes may hold a `Size`, and whose weights are not constants but inputs."""

    graph: Graph
    input: Any  # The graph's inputs, nested in lists as the network takes them.
    output: Any  # The positions of the graph's outputs, nested as the network gives them.
    weights: dict[Value, Weight]
    layers: dict[str, str]  # For each label, a name such as "3.1".

    def owner(self, value: Value) -> Value | None:
        """The weight that a value is, perhaps in another shape."""
        value = value.inputs[0] if isinstance(value.operator, Reshape) else value
        return value if value in self.weights else None


def refusal(label: str, reason: str) -> ValueError:
    return ValueError(f"{label}: cannot be exported: {reason}")


@dataclass
class FreeTrace(Trace):
    """A trace in which the shape rules accept free sizes."""

    def infer(self, operator: Operator, inputs: tuple[Value, ...]) -> Type:
        with checking():
            shape, dtype = operator.infer(*inputs)
        return Type(tuple(map(positive, shape)), dtype)


def axis_name(axis: int, ndim: int, has_batch: bool) -> str:
    if ndim == 1 or (ndim == 3 and has_batch and axis):
        return ("length", "features")[axis == 2]
    if axis == 0 or ndim == 2:
        return ("batch", "length")[axis]
    spatial = ("depth", "height", "width")[-max(2, ndim - 1 - has_batch) :]
    return spatial[axis - ndim] if axis >= ndim - len(spatial) else f"channels{axis - 1 or ''}"


def placeholders(types: Sequence[Type], places: Iterable[Place]) -> list[Value]:
    """Inputs that are free at these places. Those whose first axis is free share its length.

    That length counts as at least 2, because some of Torch7's layers drop a batch axis of 1.
    """
    places, batches, inputs = set(places), dict[int, Any](), []
    for position, (shape, dtype) in enumerate(types):
        lengths = list(shape)
        for axis, length in places.intersection(enumerate(shape)):
            name = axis_name(axis, len(shape), (0, shape[0]) in places)
            name += f"_{position}" * (position > 0)
            if axis:
                lengths[axis] = free(Axis(name, position, axis, length), 1)
            else:
                size = free(Axis(name, position, axis, max(length, 2)), 2)
                lengths[axis] = batches.setdefault(length, size)
        inputs.append(placeholder(lengths, dtype))
    return inputs


def arithmetic(graph: Graph) -> Iterator[object]:
    """What the graph does to one sample, in terms that ignore every axis of length 1."""

    def shape_of(value: Value) -> tuple[int, ...]:
        return tuple(n.computed(lambda _: 1) if isinstance(n, Size) else n for n in value.shape)

    def squeezed(value: Value) -> list[int]:
        return [length for length in shape_of(value) if length != 1]

    for node in graph.nodes():
        operator, shape, source = node.operator, shape_of(node), shape_of(node.inputs[0])
        long = [axis for axis, length in enumerate(source) if length != 1]
        named = getattr(operator, "axes", [getattr(operator, "axis", None)])
        axes = [long.index(axis) for axis in named if axis in long]
        if isinstance(operator, Reshape | Transpose | Broadcast | Slice | Cut):
            if np.prod(shape) == np.prod(source) and axes == sorted(axes):
                continue
        elif isinstance(operator, Elementwise):
            spans = [with_rank(shape_of(x), len(shape)) for x in node.inputs]
            axes = [span[axis] for span in spans for axis, n in enumerate(shape) if n != 1]
        yield type(operator), [*map(squeezed, (node, *node.inputs))], axes
    yield from map(squeezed, graph.outputs)


def most_general(tracer: Tracer, types: Sequence[Type]) -> Graph:
    """Traces with as many free axes as the network allows: the batch first, the channels last."""

    def traced(types: Sequence[Type], places: list[Place]) -> Graph:
        token = TRACE.set(FreeTrace())
        try:
            return tracer(placeholders(types, places))
        finally:
            TRACE.reset(token)

    def suits_one_sample(place: Place) -> bool:
        """Whether the trace for larger batches does what the network does with a batch of one."""
        single = [Type((1, *s[1:]) if (0, s[0]) == place else s, dtype) for s, dtype in types]
        try:
            expected = traced(single, [])
        except MISFITS:
            return True
        return list(arithmetic(traced(types, [place]))) == list(arithmetic(expected))

    graph, places = traced(types, []), list[Place]()
    has_images = any(len(shape) > 3 for shape, _ in types)
    every = {place for shape, _ in types for place in enumerate(shape)}
    for place in sorted(every, key=lambda place: (has_images and place[0] == 1, place)):
        try:
            wider = traced(types, [*places, place])
        except MISFITS:
            continue
        if place[0] or suits_one_sample(place):
            graph, places = wider, [*places, place]
    return graph
