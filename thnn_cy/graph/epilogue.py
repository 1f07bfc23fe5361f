"""The steps that a kernel can apply to its results before it stores them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .functions import FUNCTIONS
from .values import Operator, Type, Value
from .views import Array

ACTIVATIONS = ("hard_swish", "sigmoid", "silu", "gelu", "gelu_tanh", "tanh", "mish")


@dataclass(frozen=True, eq=False)
class Epilogue:
    """`apply` gives the order. Each array is contiguous, and has an element for each channel."""

    scale: Array | None = None
    bias: Array | None = None
    residual: Literal["before", "after"] | None = None
    slopes: Array | None = None
    low: float = -math.inf
    high: float = math.inf
    activation: str | None = None
    output_scale: Array | None = None
    output_bias: Array | None = None

    @property
    def clips(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def can_activate(self) -> bool:
        """Whether it ends before its activation."""
        late = self.output_scale is not None or self.output_bias is not None
        return not (self.activation or late or self.residual == "after")

    @property
    def is_linear(self) -> bool:
        """Whether it ends before its slopes."""
        return self.slopes is None and not self.clips and self.can_activate

    def apply(self, y: Array, residual: Any, axis: int) -> Array:
        shape = (-1,) + (1,) * (y.ndim - 1 - axis % y.ndim)

        def affine(y: Array, scale: Array | None, bias: Array | None) -> Array:
            y = y if scale is None else y * scale.reshape(shape)
            return y if bias is None else y + bias.reshape(shape)

        y = affine(y, self.scale, self.bias)
        if self.residual == "before":
            y = y + residual
        if self.slopes is not None:
            y = FUNCTIONS["leaky"](y, self.slopes.reshape(shape))
        if self.clips:
            y = np.minimum(np.maximum(y, self.low), self.high)
        if self.activation:
            y = FUNCTIONS[self.activation](y)
        y = affine(y, self.output_scale, self.output_bias)
        return y + residual if self.residual == "after" else y

    def describe(self) -> list[str]:
        parts = {
            "scale": self.scale is not None,
            "bias": self.bias is not None,
            "residual": self.residual == "before",
            "leaky": self.slopes is not None,
            "clip": self.clips,
            str(self.activation): self.activation is not None,
            "affine": self.output_scale is not None or self.output_bias is not None,
            "late residual": self.residual == "after",
        }
        return [name for name, present in parts.items() if present]


NO_EPILOGUE = Epilogue()


@dataclass(frozen=True, kw_only=True)
class Fusing(Operator):
    """An operator with an epilogue, which a pass fills. A residual is the node's last input."""

    epilogue: Epilogue = NO_EPILOGUE

    def infer_plain(self, *inputs: Any) -> Type:
        """The shape rule, without the residual."""
        raise NotImplementedError

    def evaluate_plain(self, *inputs: Any) -> Array:
        """The definition, without the epilogue."""
        raise NotImplementedError

    def channel_axis(self, ndim: int) -> int:
        """The axis of the result that the epilogue's arrays run along."""
        return 1

    def takes_epilogue(self, node: Value) -> bool:
        return node.dtype.kind == "f"

    def split(self, inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        """The operator's own inputs, and the residual or None."""
        return (inputs[:-1], inputs[-1]) if self.epilogue.residual else (inputs, None)

    def infer(self, *inputs: Value) -> Type:
        return self.infer_plain(*self.split(inputs)[0])

    def evaluate(self, *inputs: Array) -> Array:
        own, residual = self.split(inputs)
        y = self.evaluate_plain(*own)
        return self.epilogue.apply(y, residual, self.channel_axis(y.ndim))

    @property
    def name(self) -> str:
        return " + ".join([super().name, *self.epilogue.describe()])
