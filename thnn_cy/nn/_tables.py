"""Layers that take lists apart, build them or combine their items."""

from functools import reduce
from typing import ClassVar

import numpy as np

from ..graph.operators.product import product
from ._graph import gModule
from ._layer import Layer, TableLayer
from ._module import Node
from ._shapes import span
from ._sums import add_at, total
from ._values import (
    Array,
    Value,
    alike,
    axis_of,
    each,
    expect_rank,
    expect_table,
    join,
    leaves,
    split_like,
    summed,
    zeros,
)


class JoinTable(TableLayer, fields="dimension nInputDims", one_based="dimension"):
    """Joins a list's arrays along `dimension`. A sample has `nInputDims` axes."""

    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        self.dimension, self.nInputDims = dimension, nInputDims

    def updateOutput(self, input: list[Array]) -> Value:
        return join(input, axis_of(input[0], self.dimension, self.nInputDims))

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        return split_like(gradOutput, input, axis_of(input[0], self.dimension, self.nInputDims))


class SplitTable(Layer, fields="dimension nInputDims", one_based="dimension"):
    """Lists an array's slices along `dimension`. A sample has `nInputDims` axes."""

    _fresh, _typed_by = False, None
    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        self.dimension, self.nInputDims = dimension, nInputDims

    def updateOutput(self, input: Array) -> Value:
        slices = np.moveaxis(input, axis_of(input, self.dimension, self.nInputDims), 0)
        return list(slices if input.ndim > 1 else slices[:, None])

    def updateGradInput(self, input: Array, gradOutput: list[Array]) -> Value:
        axis = axis_of(input, self.dimension, self.nInputDims)
        return np.stack(gradOutput, axis).reshape(input.shape)


class SelectTable(TableLayer, fields="index", one_based="index"):
    """One item of a list."""

    _fresh = False

    def __init__(self, index: int) -> None:
        self.index = index

    def updateOutput(self, input: list[Value]) -> Value:
        return input[self.index]

    def updateGradInput(self, input: list[Value], gradOutput: Value) -> Value:
        chosen = self.index % len(input)
        return [gradOutput if i == chosen else zeros(item) for i, item in enumerate(input)]


class NarrowTable(TableLayer, fields="offset length", one_based="offset"):
    """`length` items of a list, from `offset`. A length of -1 reaches the end."""

    _fresh = False

    def __init__(self, offset: int, length: int = 1) -> None:
        self.offset, self.length = offset, length

    def updateOutput(self, input: list[Value]) -> Value:
        return input[span(self.offset, self.length, len(input))]

    def updateGradInput(self, input: list[Value], gradOutput: list[Value]) -> Value:
        part = span(self.offset, self.length, len(input))
        return [*zeros(input[: part.start]), *gradOutput, *zeros(input[part.stop :])]


class FlattenTable(TableLayer):
    """The arrays of nested lists, as one list."""

    _fresh = False

    def updateOutput(self, input: list[Value]) -> Value:
        return leaves(input)

    def updateGradInput(self, input: list[Value], gradOutput: list[Array]) -> Value:
        gradients = iter(gradOutput)
        return each(lambda _: next(gradients), input)


class ZipTable(TableLayer):
    """Turns [[a1, a2], [b1, b2]] into [[a1, b1], [a2, b2]]."""

    _fresh = False

    def updateOutput(self, input: list[list[Value]]) -> Value:
        for item in input:
            expect_table(item, len(input[0]), "an item of input")
        return [list(items) for items in zip(*input, strict=True)]

    def updateGradInput(self, input: list[Value], gradOutput: list[Value]) -> Value:
        return self.updateOutput(gradOutput)


class Index(TableLayer, fields="dimension", one_based="dimension"):
    """The slices of x along `dimension` that a vector of integers lists, for [x, indices]."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 2)
        expect_rank(input[1], 1)
        return input[0].take(input[1], self.dimension)

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        gradInput = zeros(input)
        axis = axis_of(input[0], self.dimension)
        add_at(gradInput[0].swapaxes(0, axis), input[1], gradOutput.swapaxes(0, axis))
        return gradInput


class MixtureTable(TableLayer, fields="dim", one_based="dim"):
    """The sum of K experts, each times its gate, for [gates ([N,] K), experts].

    The experts are a list, or an array that has them along `dim`: by default, as the gates do.
    """

    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def updateOutput(self, input: list[Value]) -> Value:
        expect_table(input, 2)
        gates, experts = input
        expect_rank(gates, 1, 2)
        axis = gates.ndim - 1
        if isinstance(experts, list):
            experts = np.stack(experts, axis)
        elif self.dim is not None:
            experts = np.moveaxis(experts, self.dim, axis)
        if experts.shape[: gates.ndim] != gates.shape:
            raise ValueError(f"the gates have shape {gates.shape}, and the experts {experts.shape}")
        gates = gates.reshape(gates.shape + (1,) * (experts.ndim - gates.ndim))
        self._saved = gates, experts, axis
        return np.atleast_1d(total(np.multiply(gates, experts, casting="equiv"), axis))

    def updateGradInput(self, input: list[Value], gradOutput: Array) -> Value:
        gates, experts, axis = self._recall()
        spread = gradOutput.reshape(*experts.shape[:axis], 1, *experts.shape[axis + 1 :])
        by_gates = total(spread * experts, *range(axis + 1, experts.ndim))
        if isinstance(input[1], list):
            return [by_gates, list(np.moveaxis(spread * gates, axis, 0))]
        return [by_gates, np.moveaxis(spread * gates, axis, axis if self.dim is None else self.dim)]


class Combining(TableLayer):
    """Folds a list's arrays, element by element, with one operation."""

    _operation: ClassVar[np.ufunc]
    _count: ClassVar[int | None] = None

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, self._count or len(input))
        first, *rest = alike(input)
        if not rest:
            return first if self.inplace else first.copy()
        output = self._operation(first, rest[0], out=self._target(first))
        for item in rest[1:]:
            self._operation(output, item, out=output)
        return output

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        raise NotImplementedError

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        gradients = self._gradients(alike(input), gradOutput)
        return [g.reshape(item.shape) for g, item in zip(gradients, input, strict=True)]


class CAddTable(Combining, fields="inplace"):
    """The sum of a list's arrays. In place, it goes into the first."""

    _operation, _reads_input = np.add, False

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def updateOutput(self, input: list[Array]) -> Value:
        self._saved = None
        if len(input) > 2 and not self.inplace:
            return summed(alike(input))
        if self.inplace and any(np.may_share_memory(input[0], item) for item in input[2:]):
            # As in Torch7, such an item is read after the first sum has overwritten it. A graph
            # of the separate sums knows the gradient of that.
            nodes = [Node(None) for _ in input]
            self._saved = gModule(nodes, [reduce(lambda *pair: CAddTable(True)(*pair), nodes)])
            return self._saved.updateOutput(input)
        return super().updateOutput(input)

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        if self._saved:
            return list(self._saved.updateGradInput(items, gradOutput))
        return [gradOutput] * len(items)


class CAveTable(CAddTable):
    """The mean of a list's arrays. In place, it goes into the first."""

    def updateOutput(self, input: list[Array]) -> Value:
        mean = summed(item / len(input) for item in alike(input))  # The sum itself may overflow.
        if (target := self._target(input[0])) is None:
            return mean
        target[...] = mean
        return target

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        return [gradOutput / len(items)] * len(items)


class CSubTable(Combining):
    """The first of two arrays less the second."""

    _operation, _count = np.subtract, 2

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        return [gradOutput, -gradOutput]


class CMulTable(Combining):
    """The product of a list's arrays."""

    _operation = np.multiply

    def updateOutput(self, input: list[Array]) -> Value:
        return product(alike(input)) if len(input) > 2 else super().updateOutput(input)

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        return [product([gradOutput, *items[:i], *items[i + 1 :]]) for i in range(len(items))]


class CDivTable(Combining):
    """The first of two arrays over the second."""

    _operation, _count = np.divide, 2

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        first = gradOutput / items[1]
        return [first, -first * (items[0] / items[1])]


class CMaxTable(Combining):
    """The greatest of a list's arrays at each position. Of equal ones, the first counts."""

    _operation: ClassVar[np.ufunc] = np.maximum

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        winners = np.argmax(items, 0)
        return [gradOutput * (winners == i) for i in range(len(items))]


class CMinTable(CMaxTable):
    """The least of a list's arrays at each position. Of equal ones, the first counts."""

    _operation = np.minimum

    def _gradients(self, items: list[Array], gradOutput: Array) -> list[Array]:
        return super()._gradients([-item for item in items], gradOutput)
