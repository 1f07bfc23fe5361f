"""What a contestant is told about a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Input(NamedTuple):
    """Its elements are `value`, broadcast, or else are drawn evenly from `range`."""

    name: str
    shape: Sequence[int]
    range: Sequence[float] = (-1, 1)
    dtype: str = "float32"
    value: Any = None

    def array(self) -> NDArray[Any]:
        if self.value is not None:
            return np.full(self.shape, self.value, self.dtype)
        low, high = self.range
        return np.array(np.random.default_rng(0).uniform(low, high, self.shape), self.dtype)


class Model(NamedTuple):
    """An ONNX file, with one choice of its inputs' shapes."""

    path: Path
    kind: str
    inputs: list[Input]  # In the file's order.
    outputs: list[str]
    operators: set[str]
    folder: Path  # It keeps the conversions for these shapes.
    pinned: Path  # A copy that declares these shapes, or `path` itself if that does.

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {input.name: input.array() for input in self.inputs}

    @property
    def torchscript(self) -> Path:
        return self.path.with_suffix(".pt")
