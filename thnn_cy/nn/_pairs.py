"""Layers that multiply or compare a pair of arrays, and the recurrent cells."""

import numpy as np

from .. import _functions as kernels
from ._layer import TableLayer
from ._norms import Norms
from ._sums import matmul, total
from ._values import Array, Value, alike, expect_rank, expect_table


def _rows(input: list[Array]) -> list[Array]:
    """A pair of vectors or of batches of them, as two batches."""
    expect_table(input, 2)
    pair = alike(input)
    expect_rank(pair[0], 1, 2)
    return [np.atleast_2d(item) for item in pair]


def _like(gradients: list[Array], input: list[Array]) -> list[Array]:
    return [g.reshape(item.shape) for g, item in zip(gradients, input, strict=True)]


class DotProduct(TableLayer):
    """The dot product of each row of [a, b]."""

    def updateOutput(self, input: list[Array]) -> Value:
        a, b = _rows(input)
        return total(a * b, 1)

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        a, b = _rows(input)
        return _like([gradOutput[:, None] * b, gradOutput[:, None] * a], input)


class CosineDistance(TableLayer):
    """The cosine of the angle between each row of [a, b]."""

    def updateOutput(self, input: list[Array]) -> Value:
        rows = _rows(input)
        norms = [Norms(x, 2, 1e-12) for x in rows]
        a, b = (norm.divide(x) for x, norm in zip(rows, norms, strict=True))
        cosine = total(a * b, 1, keepdims=True)
        self._saved = a, b, cosine, norms
        return cosine.flatten()

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        a, b, cosine, norms = self._recall()
        g = gradOutput[:, None]
        by_a, by_b = g * (b - cosine * a), g * (a - cosine * b)
        return _like([norms[0].divide(by_a), norms[1].divide(by_b)], input)


class PairwiseDistance(TableLayer, fields="norm"):
    """The `p`-norm of each row of a - b, for [a, b]."""

    def __init__(self, p: float = 2) -> None:
        self.norm = p

    def updateOutput(self, input: list[Array]) -> Value:
        difference = np.subtract(*_rows(input))
        norms = Norms(difference, self.norm)
        self._saved = difference, norms
        return norms.values()

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        difference, norms = self._recall()
        gradient = gradOutput[:, None] * norms.slopes(difference)
        return _like([gradient, -gradient], input)


def _turned(matrices: Array, turn: bool) -> Array:
    return matrices.swapaxes(-1, -2) if turn else matrices


class MM(TableLayer, fields="transA transB"):
    """The matrix product of [a, b], or of each pair in two batches. Either may be transposed."""

    transA = transB = False

    def __init__(self, transA: bool = False, transB: bool = False) -> None:
        self.transA, self.transB = transA, transB

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 2)
        a, b = input
        if a.ndim < 2 or a.ndim != b.ndim or a.shape[:-2] != b.shape[:-2]:
            raise ValueError(f"the inputs have shapes {a.shape} and {b.shape}")
        return matmul(_turned(a, self.transA), _turned(b, self.transB))

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        a, b = input
        return [
            _turned(matmul(gradOutput, _turned(b, not self.transB)), self.transA),
            _turned(matmul(_turned(a, not self.transA), gradOutput), self.transB),
        ]


class MV(TableLayer, fields="trans"):
    """The product of [matrix, vector], or of each pair in two batches."""

    trans = False

    def __init__(self, trans: bool = False) -> None:
        self.trans = trans

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 2)
        return MM(self.trans).updateOutput([input[0], input[1][..., None]])[..., 0]

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        columns = [input[0], input[1][..., None]]
        return _like(MM(self.trans).updateGradInput(columns, gradOutput[..., None]), input)


class GRUFused(TableLayer):
    """A GRU cell's next state, from [projected input, projected state, state]."""

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 3)
        output, self._saved = kernels.GRUFused_updateOutput(
            input[0], input[1], None, None, input[2]
        )
        return output

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        return list(kernels.GRUFused_updateGradInput(gradOutput=gradOutput, storage=self._recall()))


class LSTMFused(TableLayer):
    """An LSTM cell's next [state, cell], from [projected input, projected state, cell]."""

    _reads_output = True

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 3)
        gates = input[0].copy()
        state, cell = kernels.LSTMFused_updateOutput(gates, input[1], None, None, input[2])
        self._saved = gates, cell
        return [state, cell]

    def updateGradInput(self, input: list[Array], gradOutput: list[Array]) -> Value:
        gates, cell = self._recall()
        by_gates, by_cell = kernels.LSTMFused_updateGradInput(
            gates, None, input[2], cell, *gradOutput
        )
        return [by_gates, by_gates, by_cell]
