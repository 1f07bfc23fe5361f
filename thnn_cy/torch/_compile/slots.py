"""What a recording is made of: ATen calls on tensors that have a layout and no elements."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ...graph.views import Order, Shape

DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float32", "float64", "bool", "uint8", "int32", "int64")
}


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor at one moment. A call that changes it in place gives it a new slot."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int
    torch_dtype: torch.dtype
    tensor: int  # The slots of one tensor have the same number,
    storage: int  # and so have those of tensors that share memory.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.torch_dtype not in DTYPES or not self.size:
            raise NotImplementedError(f"a tensor of {self.torch_dtype} with shape {self.shape}")
        return DTYPES[self.torch_dtype]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> Order:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]))

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether its elements neither overlap nor leave gaps."""
        expected = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True


class Call(NamedTuple):
    """There are slots in the place of tensors."""

    operator: Any  # An OpOverload.
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    written: list[Slot]  # The arguments that it changes.

    @property
    def inputs(self) -> list[Slot]:
        return found(Slot, (self.arguments, self.keywords))


def found(kind: type, tree: Any) -> list[Any]:
    """The items of a kind in nested lists, tuples and dicts."""
    if isinstance(tree, list | tuple | dict):
        items = tree.values() if isinstance(tree, dict) else tree
        return [leaf for item in items for leaf in found(kind, item)]
    return [tree] if isinstance(tree, kind) else []


def replaced(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with the function applied to each item of a kind."""
    if isinstance(tree, dict):
        return {name: replaced(kind, function, item) for name, item in tree.items()}
    if isinstance(tree, list | tuple):
        return tuple([replaced(kind, function, item) for item in tree])
    return function(tree) if isinstance(tree, kind) else tree
