"""The Linear of a frozen network."""

from typing import Any

import numpy as np

from .._functions import Linear_updateOutput
from ..graph.epilogue import Epilogue
from ._connected import Linear
from ._fused import Fused, Packings, plain
from ._values import Array, Value


class FusedLinear(Fused):
    """A Linear, and then slopes for negative values and a clip."""

    def __init__(self, layer: Linear) -> None:
        self.weight, self.bias, self.planes = layer.weight, layer.bias, len(layer.weight)
        self.packings, self.parts = Packings(), [layer.describe()]

    def scale_planes(self, factors: Array, shifts: Array | float) -> None:
        super().scale_planes(factors, shifts)
        if (factors != 1).any():
            self.weight = (self.weight * factors[:, None]).astype(self.weight.dtype)

    def _create(self, input: Array) -> Any:
        # An empty batch has the operator check the parameters, at no cost.
        Linear_updateOutput(np.atleast_2d(input)[:0], None, self.weight, self.bias)
        return self._engine("fully_connected").KeptFullyConnected(plain(self.weight))

    def updateOutput(self, input: Array) -> Value:
        input = plain(input)
        if input.ndim not in (1, 2) or input.shape[-1:] != self.weight.shape[1:]:
            # The operator's error says what is wrong.
            return Linear_updateOutput(input, None, self.weight, self.bias)
        if self.packings.operator is None:
            self.packings.operator = self._create(input)
        output = np.empty((*input.shape[:-1], self.planes), input.dtype)
        if output.size:
            bias, slopes = (a if a is None else plain(a) for a in (self.bias, self.slopes))
            epilogue = Epilogue(bias=bias, slopes=slopes, low=self.low, high=self.high)
            rows = np.atleast_2d(input, output)
            self.packings.operator.reshape(*rows, None, epilogue).run(*rows)
        return output
