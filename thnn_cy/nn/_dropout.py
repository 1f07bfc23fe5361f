"""Layers that drop values at random."""

from typing import ClassVar, Self

import numpy as np

from ._layer import Layer
from ._random import generator
from ._values import Array, Value, expect_rank


class Dropping(Layer, fields="p stochastic_inference", buffers="noise"):
    _reads_input = False
    v2 = False
    stochastic_inference = False

    def setp(self, p: float) -> Self:
        if not 0 <= p < 1:
            raise ValueError(f"p is {p}, expected at least 0 and less than 1")
        self.p = p
        return self

    def _mask_shape(self, input: Array) -> tuple[int, ...]:
        return input.shape

    def updateOutput(self, input: Array) -> Value:
        kept = 1 - self.p
        if self.p > 0 and (self.train or self.stochastic_inference):
            mask = generator.random(self._mask_shape(input), np.float32) < kept
            self._saved = mask * input.dtype.type(1 / kept if self.v2 else 1)
        else:
            self._saved = input.dtype.type(1 if self.v2 else kept)
        return np.multiply(input, self._saved, out=self._target(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * self._recall()


class Dropout(Dropping, fields="v2 inplace"):
    """Zeroes each value with probability `p` in training, and scales the rest by 1 / (1 - p).

    With `v1` it scales by 1 - p when evaluating instead.
    """

    def __init__(
        self,
        p: float = 0.5,
        v1: bool = False,
        inplace: bool = False,
        stochasticInference: bool = False,
    ) -> None:
        self.setp(p)
        self.v2, self.inplace, self.stochastic_inference = not v1, inplace, stochasticInference

    def _settings(self) -> list[str]:
        return [str(self.p), *["v1"] * (not self.v2)]


class SpatialDropout(Dropping):
    """Zeroes each plane with probability `p` in training, and scales by 1 - p when evaluating."""

    _axes: ClassVar[int] = 2

    def __init__(self, p: float = 0.5, stochasticInference: bool = False) -> None:
        self.setp(p)
        self.stochastic_inference = stochasticInference

    def _mask_shape(self, input: Array) -> tuple[int, ...]:
        expect_rank(input, self._axes + 1, self._axes + 2)
        return input.shape[: -self._axes] + (1,) * self._axes


class VolumetricDropout(SpatialDropout):
    """SpatialDropout over ([N,] C, T, H, W)."""

    _axes = 3
