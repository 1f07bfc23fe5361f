"""The checks of arguments that the functions and layers share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

Size = int | Sequence[int]


def sizes_of(name: str, size: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    if type(size) is int and size >= least:  # The abstract classes below take 2 microseconds.
        return (size,) * axes
    sizes = tuple(size) if isinstance(size, Sequence) else (size,)
    if not all(isinstance(each, Integral | torch.SymInt) for each in sizes):
        raise TypeError(f"{name} is {size!r}, expected an integer or {axes} of them")
    if len(sizes) not in (1, axes) or any(each < least for each in sizes):
        raise ValueError(f"{name} is {size!r}, expected 1 or {axes} integers of at least {least}")
    return sizes * (axes // len(sizes))


def check_tensors(function: str, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{function}: {name} is a {type(tensor).__name__}, expected a Tensor")
        # On the meta device, which has only shapes, an operator returns its fake result.
        if not (tensor.is_meta if tensors["input"].is_meta else tensor.is_cpu):
            expected = "meta, as input is" if tensors["input"].is_meta else "the CPU"
            raise NotImplementedError(
                f"{function}: {name} is on {tensor.device}, expected {expected}"
            )
        if tensor.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"{function}: {name} is {tensor.dtype}, expected float32 or float64")
        if unpack_dual(tensor).tangent is not None:  # torch.library would silently drop it.
            raise NotImplementedError(f"{function}: forward-mode differentiation is not supported")
