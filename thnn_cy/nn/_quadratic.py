"""Layers with weights whose outputs are of the second degree in the input."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from .. import _functions as kernels
from ._layer import Drawn, TableLayer, expect_dtype
from ._module import OnePass
from ._norms import Norms
from ._sums import matmul, total
from ._values import Array, Value, expect_rank, expect_table, summed

DIFFERENCES = 2**16  # How many a Euclidean holds at once, to stay in cache.


class Bilinear(Drawn, TableLayer):
    """a @ weight[k] @ b + bias[k] for each output k, and each row of two batches [a, b]."""

    def __init__(
        self, inputSize1: int, inputSize2: int, outputSize: int, bias: bool = True
    ) -> None:
        self._create((outputSize, inputSize1, inputSize2), (outputSize,) if bias else None)

    def _fan_in(self) -> float:
        return float(self.weight.shape[1])

    def _matrix(self) -> Array:
        """The weight as that of a Linear on b."""
        matrix: Array = self.weight.reshape(-1, self.weight.shape[2])
        return matrix

    def updateOutput(self, input: list[Array]) -> Value:
        expect_table(input, 2)
        (a, b), (outputs, first, second) = input, self.weight.shape
        if (a.shape, b.shape) != ((len(a), first), (len(a), second)):
            raise ValueError(
                f"the inputs have shapes {a.shape} and {b.shape}, "
                f"expected (N, {first}) and (N, {second})"
            )
        for array in input:
            expect_dtype(array, self.weight)
        products = kernels.Linear_updateOutput(b, None, self._matrix())
        self._saved = products.reshape(len(a), outputs, first)
        output = matmul(self._saved, a[..., None])[..., 0]
        return output if self.bias is None else output + self.bias

    def _by_products(self, a: Array, gradOutput: Array) -> Array:
        outer: Array = gradOutput[:, :, None] * a[:, None]
        return outer.reshape(len(a), prod(self.weight.shape[:2]))

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        a, b = input
        by_products = self._by_products(a, gradOutput)
        by_b = kernels.Linear_updateGradInput(b, by_products, None, self._matrix())
        return [matmul(gradOutput[:, None], self._recall())[:, 0], by_b]

    def accGradParameters(self, input: list[Array], gradOutput: Array, scale: float = 1) -> None:
        a, b = input
        gradient = np.zeros_like(self._matrix(), order="C")
        kernels.Linear_accGradParameters(
            b, self._by_products(a, gradOutput), gradWeight=gradient, scale=scale
        )
        self.gradWeight += gradient.reshape(self.weight.shape)
        if self.bias is not None:
            self.gradBias += scale * total(gradOutput, 0, dtype=np.float64)

    def _settings(self) -> list[str]:
        outputs, first, second = self.weight.shape
        return [f"{first}x{second} -> {outputs}", *["no bias"] * (self.bias is None)]


class Euclidean(Drawn, OnePass, fields="fastBackward"):
    """The distance from one sample, or each of a batch, to each column of the weight."""

    fastBackward = True  # Without it, Torch7's class repeats its forward pass.

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self._create((inputSize, outputSize), None)

    def _fan_in(self) -> float:
        return len(self.weight)

    def _differences(self, input: Array) -> Iterator[tuple[slice, Array]]:
        """(samples, outputs, inputs), for a few samples at a time.

        Expanding the square would lose the distance of a near one.
        """
        rows, step = np.atleast_2d(input), max(1, DIFFERENCES // self.weight.size)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, (rows[part, :, None] - self.weight).swapaxes(1, 2)

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 1, 2)
        inputs, outputs = self.weight.shape
        if input.shape[-1] != inputs:
            raise ValueError(f"input has {input.shape[-1]} features, expected {inputs}")
        distances = np.empty((input.size // inputs, outputs), input.dtype)
        self._saved = []
        for part, differences in self._differences(input):
            self._saved.append(norms := Norms(differences, 2))
            distances[part] = norms.values()
        return distances.reshape(*input.shape[:-1], outputs)

    def _backward(self, input: Array, gradOutput: Array, scale: float | None, wanted: bool) -> Any:
        gradOutput = np.atleast_2d(gradOutput)
        gradInput = np.empty((len(gradOutput), len(self.weight)), input.dtype)

        def by_part(piece: tuple[slice, Array], norms: Norms) -> Array:
            part, differences = piece
            terms = norms.slopes(differences)
            terms *= gradOutput[part, :, None]
            gradInput[part] = total(terms, 1)
            return total(terms, 0).T

        by_weight = summed(map(by_part, self._differences(input), self._recall()))
        if scale is not None and by_weight is not None:
            self.gradWeight -= scale * by_weight
        return gradInput.reshape(input.shape) if wanted else None

    def _settings(self) -> list[str]:
        inputs, outputs = self.weight.shape
        return [f"{inputs} -> {outputs}"]
