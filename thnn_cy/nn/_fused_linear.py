"""The Linear of a frozen network."""

import math
from typing import Any, Self

import numpy as np

from .._fork import import_module
from .._functions import Linear_updateOutput
from ._connected import Linear
from ._fused import plain
from ._layer import Layer
from ._values import Array, Value


class SharedEngine:
    """Holds a layer's engine, and so its packed weight, for all the layer's replicas."""

    engine: Any = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Packing depends on the CPU.


class FusedLinear(Layer):
    """A Linear, and then slopes for negative values and a clip."""

    low, high = -math.inf, math.inf
    slopes: Array | None = None

    def __init__(self, layer: Linear) -> None:
        self.weight, self.bias, self.planes = layer.weight, layer.bias, len(layer.weight)
        self.shared, self.parts = SharedEngine(), [layer.describe()]

    @property
    def activates(self) -> bool:
        return self.slopes is not None or (self.low, self.high) != (-math.inf, math.inf)

    def scale_planes(self, factors: Array, shifts: Array | float) -> None:
        """Makes each output `factors` times what it was, plus `shifts`."""
        dtype = self.weight.dtype
        self.bias = (factors * (0 if self.bias is None else self.bias) + shifts).astype(dtype)
        if (factors != 1).any():
            self.weight = (self.weight * factors[:, None]).astype(dtype)

    def _create(self, input: Array) -> Any:
        # An empty batch has the operator check the parameters, at no cost.
        Linear_updateOutput(np.atleast_2d(input)[:0], None, self.weight, self.bias)
        package = "_float" if input.itemsize == 4 else "_double"
        module = import_module(f"thnn_cy.{package}.fully_connected")
        arrays = (a if a is None else plain(a) for a in (self.weight, self.bias, self.slopes))
        return module.KeptFullyConnected(*arrays, self.low, self.high)

    def updateOutput(self, input: Array) -> Value:
        input = plain(input)
        if input.ndim not in (1, 2) or input.shape[-1:] != self.weight.shape[1:]:
            # The operator's error says what is wrong.
            return Linear_updateOutput(input, None, self.weight, self.bias)
        if self.shared.engine is None:
            self.shared.engine = self._create(input)
        output = np.empty((*input.shape[:-1], self.planes), input.dtype)
        self.shared.engine.run(input, output)
        return output

    def describe(self) -> str:
        return " + ".join(self.parts)
