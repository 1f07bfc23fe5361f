"""Operators that only select or reorder elements. They cost nothing where a view can say it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..schedule import Part, Scheduler
from ..values import Graph, Operator, Type, Value, replaced
from ..views import Array, Fit, Shape, View, planar
from .checks import broadcast_shape, check_axes, common_dtype


@dataclass(frozen=True)
class Reshape(Operator):
    shape: Shape

    def infer(self, x: Value) -> Type:
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise ValueError(f"cannot reshape {x.shape} to {self.shape}")
        return Type(self.shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def viewed(self, view: View) -> View | None:
        return view.reshaped(self.shape)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (x,) = node.inputs
        view = scheduler.view(x).reshaped(self.shape)
        view = view or scheduler.read(x, planar(x.ndim)).reshaped(self.shape)
        assert view
        scheduler.alias(node, view)
        return True


@dataclass(frozen=True)
class Transpose(Operator):
    axes: tuple[int, ...]

    def infer(self, x: Value) -> Type:
        if sorted(self.axes) != list(range(x.ndim)):
            raise ValueError(f"{self.axes} is not a permutation of the axes of {x.shape}")
        return Type(tuple(x.shape[axis] for axis in self.axes), x.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def viewed(self, view: View) -> View:
        return view.transposed(self.axes)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        scheduler.alias(node, scheduler.view(*node.inputs).transposed(self.axes))
        return True


@dataclass(frozen=True)
class Slice(Operator):
    """`range(length)[start:stop:step]` makes `indices` from a slice of Python's."""

    axis: int
    indices: range

    def infer(self, x: Value) -> Type:
        check_axes(x, [self.axis])
        ends = (self.indices[0], self.indices[-1]) if self.indices else ()
        if not all(0 <= index < x.shape[self.axis] for index in ends):
            raise ValueError(f"axis {self.axis} of {x.shape} does not hold {self.indices}")
        return Type(replaced(x.shape, self.axis, len(self.indices)), x.dtype)

    def evaluate(self, x: Array) -> Array:
        start, stop, step = self.indices.start, self.indices.stop, self.indices.step
        return x[(slice(None),) * self.axis + (slice(start, stop if stop >= 0 else None, step),)]

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        first = self.indices[0]  # A single index may come with a step that no stride can hold.
        indices = self.indices if len(self.indices) > 1 else range(first, first + 1)
        scheduler.alias(node, scheduler.view(*node.inputs).sliced(self.axis, indices))
        return True


@dataclass(frozen=True)
class Broadcast(Operator):
    shape: Shape

    def infer(self, x: Value) -> Type:
        if broadcast_shape(x.shape, self.shape) != self.shape:
            raise ValueError(f"cannot broadcast {x.shape} to {self.shape}")
        return Type(self.shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        scheduler.alias(node, scheduler.view(*node.inputs).broadcast(self.shape))
        return True


@dataclass(frozen=True)
class Concatenate(Operator):
    axis: int

    def infer(self, *inputs: Value) -> Type:
        for x in inputs:
            check_axes(x, [self.axis])
        if len({replaced(x.shape, self.axis, 0) for x in inputs}) != 1:
            shapes = ", ".join(str(shape) for shape in dict.fromkeys(x.shape for x in inputs))
            raise ValueError(f"cannot join the shapes {shapes} along axis {self.axis}")
        length = sum(x.shape[self.axis] for x in inputs)
        return Type(replaced(inputs[0].shape, self.axis, length), common_dtype(inputs))

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def parts(self, node: Value) -> Iterator[tuple[Value, Part]]:
        start = 0
        for x in node.inputs:
            yield x, Part(node, self.axis, range(start, start := start + x.shape[self.axis]))

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        largest = max(node.inputs, key=lambda x: (not x.is_constant, x.size))
        whole = scheduler.write(node, scheduler.view(largest).order, Fit.ANY)
        for x, part in self.parts(node):  # Those that are already in place are not copied.
            scheduler.copy(scheduler.view(x), whole.sliced(part.axis, part.indices))
        return True


def concatenated_parts(graph: Graph) -> dict[Value, Part]:
    """Where each input of a concatenation belongs. One that is joined twice goes to the first."""
    parts: dict[Value, Part] = {}
    for node in graph.nodes():
        if isinstance(node.operator, Concatenate):
            for x, part in node.operator.parts(node):
                if x.size:
                    parts.setdefault(x, part)
    return parts
