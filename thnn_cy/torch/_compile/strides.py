"""Finds the strides that an eager operator gives its results.

Fake tensors get them right for contiguous inputs, and for convolutions and products. For other
layouts they are often wrong, so the real kernel is asked, on zeros.
"""

import functools
import itertools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

from .slots import found, replaced

HEAVY = "conv", "linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product"


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def is_usual(self) -> bool:
        """Whether it is contiguous, even by the strides of its axes of length 1."""
        steps = itertools.accumulate(reversed(self.shape), operator.mul, initial=1)
        return all(map(operator.eq, reversed(self.strides), steps))

    def zeros(self) -> Tensor:
        """NumPy's take up no memory until they are written."""
        count = 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        memory = torch.from_numpy(np.zeros(count * self.dtype.itemsize, np.uint8))
        return memory.view(self.dtype).as_strided(self.shape, self.strides)


@functools.lru_cache(4096)
def real_layouts(function: Any, arguments: Any, keywords: Any) -> list[tuple[Any, Any]]:
    with unset_fake_temporarily():
        arguments, keywords = replaced(Layout, Layout.zeros, (arguments, dict(keywords)))
        return [(y.shape, y.stride()) for y in found(Tensor, function(*arguments, **keywords))]


def with_eager_strides(result: Any, function: Any, arguments: Any, keywords: Any) -> Any:
    """The fake result of an operator that has a lowering, and changes none of its arguments."""
    call = arguments, tuple(keywords.items())
    call = replaced(FakeTensor, lambda x: Layout(x.shape, x.stride(), x.dtype), call)
    if function.__name__.startswith(HEAVY) or all(x.is_usual for x in found(Layout, call)):
        return result
    layouts = iter(real_layouts(function, *call))

    def corrected(y: Tensor) -> Tensor:
        shape, strides = next(layouts)
        return y if (y.stride() == strides or y.shape != shape) else y.as_strided(shape, strides)

    return corrected(result) if isinstance(result, Tensor) else type(result)(map(corrected, result))
