"""What the planners share: declining a call, and the shapes and strides of its tensors.

A planner takes the arguments of an ATen operator, and returns a `Kernel` for all calls with the
same signature, or else raises `Declined`. It declines whatever PyTorch would refuse, so that the
error is PyTorch's. A kernel keeps nothing of a tensor's contents, so it cannot go stale.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.scratch import advise_huge_pages
from ...graph import native

Kernel = Callable[..., Any]
Planner = Callable[..., Kernel]
Sizes = Sequence[int]

DTYPES: dict[Any, np.dtype[Any]] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.int64: np.dtype(np.int64),
}
HUGE = 4 << 20  # From this many bytes on, NumPy too asks for huge pages.

INVALID = "PyTorch checks these arguments"


class Declined(Exception):
    """Leaves a call to PyTorch. The message tells `report` why."""


def require(condition: object, reason: str = INVALID) -> None:
    if not condition:
        raise Declined(reason)


def require_real(*tensors: Tensor | None) -> None:
    """The first is never None."""
    given = [tensor for tensor in tensors if tensor is not None]
    dtype = given[0].dtype
    require(dtype in (torch.float32, torch.float64), f"no kernel for {dtype}")
    for tensor in given:
        require(tensor.dtype == dtype, "mixed dtypes")
        require(tensor.numel(), "an empty tensor")
        plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        require(plain, "a subclass with its own dispatch")


def require_finite(tensor: Tensor) -> None:
    """For the operators through which PyTorch spreads a NaN further than the engines do."""
    require(math.isfinite(tensor.sum().item()), "values that are not finite")


def engine(name: str, like: Any) -> Any:
    """The engine for the dtype of a tensor or a form."""
    return native.engine(name, DTYPES[like.dtype])


def empty_strided(shape: Sizes, strides: Sizes, dtype: Any) -> Tensor:
    """`torch.empty_strided` gives the same tensor, but takes four times as long."""
    return torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)


def per_axis(sizes: Sizes, axes: int) -> tuple[int, ...]:
    require(len(sizes) in (1, axes))
    return tuple(sizes) * (axes // len(sizes))


def looks_channels_last(tensor: Tensor) -> bool:
    """ATen's `suggest_memory_format`, from which most operators take their result's layout."""
    shape, strides, least = tensor.shape, tensor.stride(), 0
    if len(shape) not in (4, 5) or not strides[1]:
        return False
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[0] >= least != strides[1])


def stand_in(dtype: Any, shape: Sizes, strides: Sizes) -> Any:
    """An array for making a plan. It has no elements."""
    element = np.empty(1, DTYPES[dtype])
    return np.lib.stride_tricks.as_strided(element, shape, [n * element.itemsize for n in strides])


class Form:
    """A dense tensor's dtype, shape and strides. It is contiguous, or has its channels `last`."""

    def __init__(self, dtype: Any, shape: Sizes, last: bool = False) -> None:
        self.dtype, self.shape, self.last = dtype, tuple(shape), last
        strides, self.size = [0] * len(shape), 1
        for axis in reversed((0, *range(2, len(shape)), 1) if last else range(len(shape))):
            strides[axis] = self.size
            self.size *= shape[axis]
        self.strides, self.bytes = tuple(strides), self.size * dtype.itemsize

    def stand_in(self) -> Any:
        return stand_in(self.dtype, self.shape, self.strides)

    def new(self) -> Tensor:
        """PyTorch owns the memory, so the result can be resized or shared like any other."""
        tensor = empty_strided(self.shape, self.strides, self.dtype)
        if self.bytes >= HUGE:
            advise_huge_pages(tensor.data_ptr(), self.bytes)
        return tensor

    def fits(self, strides: Sizes) -> bool:
        steps = zip(self.shape, self.strides, strides, strict=True)
        return all(length == 1 or ours == theirs for length, ours, theirs in steps)

    def reader(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """A function that brings tensors like this one into the form, by a copy if need be."""
        require(like.shape == self.shape)
        return self.copier(like.stride())

    def copier(self, strides: Sizes) -> Callable[[Tensor], Tensor]:
        if self.fits(strides):
            return lambda tensor: tensor
        source = stand_in(self.dtype, self.shape, strides)
        plan = engine("reorder", self).KeptCopy(source, self.stand_in())

        def copy(tensor: Tensor) -> Tensor:
            result = self.new()
            plan.run_at(tensor.const_data_ptr(), result.data_ptr())
            return result

        return copy


def mapping(plan: Any, x: Form, y: Form, source: Tensor, gradient: bool) -> Kernel:
    """The kernel for a plan of a linear map from x to y, or of its `gradient` from y to x."""
    read, form = (y.reader(source), x) if gradient else (x.reader(source), y)

    def apply(source: Tensor, *_: object) -> Tensor:
        source, result = read(source), form.new()
        addresses = source.const_data_ptr(), result.data_ptr()
        plan.run_at(*(addresses[::-1] if gradient else addresses))
        return result

    return apply
