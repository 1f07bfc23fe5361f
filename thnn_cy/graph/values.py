"""Values, operators and graphs. Every shape is known, and a node is the value that it computes."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .packable import Elements, Packable
from .tokens import content, interned, token_for, token_of
from .views import Array, Shape, View

# A few bytes of a model can ask for a constant of any size. These bound one constant that is
# computed while compiling, and all of them together.
LARGEST_FOLDED = 1 << 30
MOST_FOLDED = 4 << 30

T = TypeVar("T")


def changed(original: T, **fields: Any) -> T:
    """`dataclasses.replace` for an operator or an epilogue, in a sixth of the time."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    return copy


def replaced(items: tuple[T, ...], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position + 1 :])


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@dataclass
class Trace:
    """What the nodes that are being made belong to."""

    label: str = ""
    folded_bytes: int = 0

    def infer(self, operator: "Operator", inputs: tuple["Value", ...]) -> Type:
        return operator.infer(*inputs)


TRACE: ContextVar[Trace | None] = ContextVar("thnn_cy.trace", default=None)


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """An operator's result, or without an operator, a constant or an input. It never changes."""

    operator: "Operator | None"
    inputs: tuple["Value", ...]
    shape: Shape
    dtype: np.dtype[Any]
    label: str = ""  # The layer or node that it came from.
    elements: Elements | None = None  # Those of a constant, with any strides.
    token: Hashable = None  # Constants with the same token are equal.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.elements is not None

    @property
    def array(self) -> Array:
        """A constant's elements. Ask only if they are needed: a weight may have to be unpacked."""
        assert self.elements is not None
        return np.asarray(self.elements)

    @property
    def number(self) -> float | None:
        """The element of a constant that has only one."""
        return float(self.array.item()) if self.is_constant and self.size == 1 else None

    def remade(self, operator: "Operator", inputs: tuple["Value", ...]) -> "Value":
        """A node that the caller knows to have this one's type, which saves its shape rule."""
        for value in inputs:
            if value.elements is None:
                return Value(operator, inputs, self.shape, self.dtype, self.label)
        return operator(*inputs)

    def __repr__(self) -> str:
        return f"<{self.operator or ('constant' if self.is_constant else 'input')} {self.shape}>"


def placeholder(shape: Sequence[int], dtype: DTypeLike) -> Value:
    return Value(None, (), tuple(shape), np.dtype(dtype))


def constant(elements: ArrayLike | Packable, dtype: DTypeLike | None = None) -> Value:
    """A constant that shares the array's memory, which must not change afterwards."""
    held = elements if isinstance(elements, Packable) and not dtype else np.asarray(elements, dtype)
    return Value(None, (), held.shape, held.dtype, "", held, token_of(held))


def derived_constant(array: Array) -> Value:
    """A constant that a pass has computed. Its content tells whether another program has it."""
    array = np.ascontiguousarray(array)
    return Value(None, (), array.shape, array.dtype, "", *interned(array, content(array)))


def allow_constant(shape: Shape, dtype: np.dtype[Any]) -> None:
    """Counts a constant that is about to be computed, and refuses it if it is past the limits."""
    size, trace = math.prod(shape) * dtype.itemsize, TRACE.get() or Trace()
    trace.folded_bytes += size
    if size > LARGEST_FOLDED or trace.folded_bytes > MOST_FOLDED:
        raise ValueError(
            f"a constant of shape {shape} is past the limit on computed constants, which is "
            f"{LARGEST_FOLDED >> 30} GiB for one and {MOST_FOLDED >> 30} GiB for all"
        )


@dataclass(frozen=True)
class Operator:
    """A subclass's fields are its attributes. Calling it with values makes a node."""

    def infer(self, *inputs: Any) -> Type:
        """The shape rule, on values. It raises ValueError or TypeError for inputs that misfit."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any) -> Array:
        """The definition, on arrays. It leaves them alone, and may return a view of one."""
        raise NotImplementedError

    def schedule(self, scheduler: Any, node: Value) -> bool:
        """Adds the native steps of a node that is not empty to a `Scheduler`.

        Returns False, having added none, to have the node run by its definition.
        """
        return False

    def viewed(self, view: View) -> View | None:
        """The result as a view of all of its one input's elements, if it is that."""
        return None

    def multiply_adds(self, *inputs: Any) -> int:
        """How many the textbook's algorithm takes on these values, if they dominate its time."""
        return 0

    @property
    def name(self) -> str:
        return type(self).__name__

    def __call__(self, *inputs: Value) -> Value:
        trace = TRACE.get()
        shape, dtype = trace.infer(self, inputs) if trace else self.infer(*inputs)
        for value in inputs:
            if value.elements is None:
                return Value(self, inputs, shape, dtype, trace.label if trace else "")
        recipe = self, [value.token for value in inputs]
        if isinstance(weight := inputs[0].elements, Packable) and (
            view := self.viewed(weight.view)
        ):
            return Value(
                None, (), shape, dtype, "", Packable(weight.storage, view), token_for(recipe)
            )
        arrays = [value.array for value in inputs]
        grows = all(math.prod(shape) > array.size for array in arrays)
        if grows:
            allow_constant(shape, dtype)
        array = evaluated(self, Type(shape, dtype), arrays)
        if not (grows or np.may_share_memory(array, arrays[0])):  # A view of a weight is free.
            allow_constant(shape, dtype)
        return Value(None, (), shape, dtype, "", *interned(array, recipe))


def evaluated(operator: Operator, result: Type, arrays: Sequence[Array]) -> Array:
    """Runs a definition. Like the kernels, it gives inf and NaN without a warning."""
    if 0 in result.shape:
        return np.empty(*result)
    with np.errstate(all="ignore"):
        return np.asarray(operator.evaluate(*arrays), result.dtype)


class Graph:
    """It never changes, so the passes that leave it as it is share one walk through it."""

    def __init__(self, inputs: tuple[Value, ...], outputs: tuple[Value, ...]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._nodes = tuple(post_order(outputs))
        # How often each value is an input of a node, or an output.
        self.readers = Counter([*[x for node in self._nodes for x in node.inputs], *outputs])

    def nodes(self) -> tuple[Value, ...]:
        """The nodes that the outputs need, each after its inputs and as late as it can be."""
        return self._nodes


def post_order(outputs: Sequence[Value]) -> Iterator[Value]:
    """A depth-first search with a stack of its own, since a graph can be very deep."""
    seen: set[Value] = set()
    stack: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(outputs))]
    while stack:
        node, pending = stack[-1]
        for value in pending:
            if value.operator and value not in seen:
                seen.add(value)
                stack.append((value, iter(value.inputs)))
                break
        else:
            stack.pop()
            if node:
                yield node
