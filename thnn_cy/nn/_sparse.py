"""Layers whose input is a list of positions. Their gradients are ordinary dense arrays."""

from typing import Any, Self

import numpy as np

from .. import _functions as kernels
from ..graph.operators.row_numbers import RowNumbers, whole
from ._layer import Drawn, Layer, expect_dtype
from ._random import generator
from ._sums import add_at, total
from ._values import Array, Value, expect_rank, zeros


class Indexed(Layer):
    """A layer whose input has no gradient."""

    _typed_by = None

    def updateGradInput(self, input: Value, gradOutput: Array) -> Value:
        return zeros(input)


class LookupTable(
    Indexed,
    fields="weight gradWeight paddingValue maxNorm normType shouldScaleGradByFreq",
    one_based="paddingValue",
):
    """The weight's row for each index. The row `paddingValue` does not learn.

    With `maxNorm`, the rows that are looked up are first scaled down to that `normType`-norm.
    """

    paddingValue = -1
    maxNorm: float | None = None
    normType: float | None = None
    shouldScaleGradByFreq = False

    def __init__(
        self,
        nIndex: int,
        nOutput: int,
        paddingValue: int = -1,
        maxNorm: float | None = None,
        normType: float | None = None,
    ) -> None:
        self.weight = generator.standard_normal((nIndex, nOutput), np.float32)
        self.paddingValue, self.maxNorm, self.normType = paddingValue, maxNorm, normType

    def scaleGradByFreq(self) -> Self:
        self.shouldScaleGradByFreq = True
        return self

    def _renorm(self, rows: Array) -> None:
        if self.maxNorm is not None:
            kernels.LookupTable_renorm(rows, self.weight, self.maxNorm, self.normType or 2)

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 1, 2)
        indices = RowNumbers(len(self.weight)).evaluate(input)
        self._renorm(indices.ravel())
        return self.weight.take(indices, 0)

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        kernels.LookupTable_accGradParameters(
            whole(input),
            gradOutput,
            self.gradWeight,
            scaleGradByFreq=self.shouldScaleGradByFreq,
            paddingValue=self.paddingValue,
            scale=scale,
        )

    def _settings(self) -> list[str]:
        return ["{} x {}".format(*self.weight.shape), *super()._settings()]


class SparseLinear(Indexed, Drawn, fields="weightDecay"):
    """Linear on rows of (feature, value): (K, 2) for a sample, (N, K, 2) or a list for a batch."""

    _takes = object
    weightDecay: float = 0

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self._create((outputSize, inputSize), (outputSize,))

    def _entries(self, samples: Value) -> Array:
        """Rows of (sample, feature, value)."""
        for sample in samples:
            if sample.shape[1:] != (2,):
                raise ValueError(f"a sample has shape {sample.shape}, expected (K, 2)")
            expect_dtype(sample, self.weight)
        rows = [np.insert(sample, 0, n, 1) for n, sample in enumerate(samples)]
        return np.concatenate([np.empty((0, 3), self.weight.dtype), *rows])

    def updateOutput(self, input: Value) -> Value:
        single = isinstance(input, np.ndarray) and input.ndim == 2
        samples = [input] if single else input
        self._saved = self._entries(samples)
        output = np.empty((len(samples), len(self.weight)), self.weight.dtype)
        kernels.SparseLinear_updateOutput(self._saved, output, self.weight, self.bias)
        return output[0] if single else output

    def accGradParameters(self, input: Value, gradOutput: Array, scale: float = 1) -> None:
        gradients = np.atleast_2d(gradOutput), self.gradWeight, self.gradBias
        kernels.SparseLinear_accGradParameters(
            self._recall(), *gradients, self.weight, None, self.weightDecay, scale
        )


class IndexLinear(Indexed, Drawn, fields="inputSize outputSize normalize offset"):
    """Linear with a row of weights for each feature.

    The input is [keys, values] for a sample, [list of keys, list of values] for a batch, or
    [keys, values, sizes] for a batch laid end to end. `normalize` divides each feature by the
    largest magnitude that training has seen, and learns a shift for it.
    """

    _takes = list
    normalize = 0
    offset = -1  # Torch7's: what it adds to a key that counts from 1 to find the row.

    def __init__(
        self, inputSize: int, outputSize: int, *, keysOffset: int = 0, normalize: bool = False
    ) -> None:
        self.inputSize, self.outputSize = inputSize, outputSize
        self.normalize, self.offset = 4 * normalize, keysOffset - 1
        self._create((inputSize, self.normalize + outputSize), (outputSize,))

    def reset(self, stdv: float | None = None) -> Self:
        super().reset(stdv)
        self.weight[:, : self.normalize] = 0
        return self

    def updateOutput(self, input: Value) -> Value:
        keys, values, *rest = input
        single = not rest and isinstance(keys, np.ndarray)
        if isinstance(keys, list):
            rest = [np.array([len(sample) for sample in keys])]
            keys, values = np.concatenate(keys), np.concatenate(values)
        expect_dtype(values, self.weight)
        sizes = np.array([len(keys)]) if single else rest[0]
        batch: dict[str, Any] = {"keys": keys, "keysOffset": self.offset + 1, "sizes": sizes}
        batch |= {"cumSumSizes": sizes.cumsum(), "weight": self.weight, "bias": self.bias}
        output, normalized = kernels.IndexLinear_updateOutput(
            values=values, train=int(self.train), **batch | {"weight": self._inout(self.weight)}
        )
        self._saved = batch | {"values": normalized if self.normalize else values}
        return output[0] if single else output

    def accGradParameters(self, input: Value, gradOutput: Array, scale: float = 1) -> None:
        batch, first = self._recall(), self.normalize
        entries = kernels.IndexLinear_accGradParameters(
            gradOutput=np.atleast_2d(gradOutput), gradBias=self.gradBias, scale=scale, **batch
        )
        rows = batch["keys"].astype(np.int64) + batch["keysOffset"]
        add_at(self.gradWeight[:, first:], rows, entries[:, -self.outputSize :])
        if self.normalize:
            by_shift = total(entries[:, : self.outputSize] * self.weight[rows, first:], 1)
            add_at(self.gradWeight[:, first - 1], rows, by_shift)
