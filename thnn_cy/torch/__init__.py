"""thnn_cy's kernels as PyTorch functions and a layer, for float32 and float64 on the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.workarounds import spin_for_pytorch
from . import _operators
from ._checks import Size, check_tensors, sizes_of
from ._local import LocallyConnected1d, LocallyConnected2d, LocallyConnected3d
from ._sampler import grid_sample
from ._switch import disable, enable, report
from ._to_module import to_module

__all__ = [
    "LocallyConnected1d",
    "LocallyConnected2d",
    "LocallyConnected3d",
    "conv2d",
    "disable",
    "enable",
    "grid_sample",
    "max_pool3d",
    "report",
    "to_module",
]

spin_for_pytorch()


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`."""
    check_tensors("conv2d", input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    if weight.ndim != 4:
        raise ValueError(f"conv2d: weight has shape {tuple(weight.shape)}, expected 4 axes")
    stride = sizes_of("conv2d: stride", stride, 2)
    dilation = sizes_of("conv2d: dilation", dilation, 2)
    if padding == "valid":
        padding = 0
    elif padding == "same" and stride == (1, 1):
        height, width = (d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True))
        padding = height // 2, width // 2
        if height % 2 or width % 2:
            input = torch.nn.functional.pad(input, (0, width % 2, 0, height % 2))
    elif isinstance(padding, str):
        raise ValueError(
            f"conv2d: padding is {padding!r}, expected sizes, 'valid', or 'same' with a stride of 1"
        )
    padding = sizes_of("conv2d: padding", padding, 2, least=0)
    return _operators.conv2d(input, weight, bias, stride, padding, dilation, groups)


def max_pool3d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`torch.nn.functional.max_pool3d`."""
    check_tensors("max_pool3d", input=input)
    kernel_size = sizes_of("max_pool3d: kernel_size", kernel_size, 3)
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size
    window = (
        kernel_size,
        sizes_of("max_pool3d: stride", stride, 3),
        sizes_of("max_pool3d: padding", padding, 3, least=0),
        sizes_of("max_pool3d: dilation", dilation, 3),
        ceil_mode,
    )
    if return_indices:
        return _operators.max_pool3d_with_indices(input, *window)
    if input.requires_grad and torch.is_grad_enabled():
        return _operators.max_pool3d_with_indices(input, *window)[0]
    return _operators.max_pool3d(input, *window)
