"""thnn_cy's kernels as PyTorch functions and a layer, for float32 and float64 on the CPU."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .._core.workarounds import spin_for_pytorch
from . import _operators

__all__ = ["LocallyConnected2d", "conv2d", "grid_sample", "max_pool3d"]

Size = int | Sequence[int]

spin_for_pytorch()


def _per_axis(name: str, size: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) else (size,)
    if not all(isinstance(each, Integral | torch.SymInt) for each in sizes):
        raise TypeError(f"{name} is {size!r}, expected an integer or {axes} of them")
    if len(sizes) not in (1, axes) or any(each < least for each in sizes):
        raise ValueError(f"{name} is {size!r}, expected 1 or {axes} integers of at least {least}")
    return sizes * (axes // len(sizes))


def _check(function: str, **tensors: Tensor) -> None:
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
    _check("conv2d", input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    if weight.ndim != 4:
        raise ValueError(f"conv2d: weight has shape {tuple(weight.shape)}, expected 4 axes")
    stride = _per_axis("conv2d: stride", stride, 2)
    dilation = _per_axis("conv2d: dilation", dilation, 2)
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
    padding = _per_axis("conv2d: padding", padding, 2, least=0)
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
    _check("max_pool3d", input=input)
    kernel_size = _per_axis("max_pool3d: kernel_size", kernel_size, 3)
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size
    window = (
        kernel_size,
        _per_axis("max_pool3d: stride", stride, 3),
        _per_axis("max_pool3d: padding", padding, 3, least=0),
        _per_axis("max_pool3d: dilation", dilation, 3),
        ceil_mode,
    )
    if return_indices:
        return _operators.max_pool3d_with_indices(input, *window)
    if input.requires_grad and torch.is_grad_enabled():
        return _operators.max_pool3d_with_indices(input, *window)[0]
    return _operators.max_pool3d(input, *window)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """`torch.nn.functional.grid_sample`, for bilinear sampling of 2-D images."""
    _check("grid_sample", input=input, grid=grid)
    if mode != "bilinear":
        raise NotImplementedError(f"grid_sample: mode is {mode!r}, expected 'bilinear'")
    if input.ndim == 5:
        raise NotImplementedError("grid_sample: input has 5 axes, expected (N, C, H, W)")
    return _operators.grid_sample(input, grid, padding_mode, bool(align_corners))


class LocallyConnected2d(torch.nn.Module):  # type: ignore[misc]
    """A convolution in which every output position has its own filters and bias.

    It maps ([N,] in_channels, *input_size) to ([N,] out_channels, *output_size). `weight` is
    (*output_size, out_channels, in_channels, *kernel_size) and `bias` is (out_channels,
    *output_size). Both start from the same distribution as `torch.nn.Conv2d`'s.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: Size,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels) < 1:
            raise ValueError(
                f"LocallyConnected2d: in_channels is {in_channels} and out_channels is "
                f"{out_channels}, expected at least 1"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.input_size = _per_axis("LocallyConnected2d: input_size", input_size, 2)
        self.kernel_size = _per_axis("LocallyConnected2d: kernel_size", kernel_size, 2)
        self.stride = _per_axis("LocallyConnected2d: stride", stride, 2)
        self.padding = _per_axis("LocallyConnected2d: padding", padding, 2, least=0)
        self.output_size = tuple(
            map(_operators.positions, self.input_size, self.kernel_size, self.stride, self.padding)
        )
        if min(self.output_size) < 1:
            raise ValueError(
                f"LocallyConnected2d: kernel_size is {self.kernel_size}, expected it to fit in "
                f"input_size {self.input_size} with padding {self.padding}"
            )

        def parameter(*shape: int) -> Tensor:
            return torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(*self.output_size, out_channels, in_channels, *self.kernel_size)
        self.register_parameter(
            "bias", parameter(out_channels, *self.output_size) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if bias is None:
            bias = weight.new_zeros(self.out_channels, *self.output_size)
        _check("LocallyConnected2d", input=input, weight=weight, bias=bias)
        if input.shape[-3:] != (self.in_channels, *self.input_size):
            raise ValueError(
                f"LocallyConnected2d: input has shape {tuple(input.shape)}, expected it to end "
                f"with {(self.in_channels, *self.input_size)}"
            )
        return _operators.local2d(input, weight, bias, self.stride, self.padding)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, input_size={self.input_size}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"bias={self.bias is not None}"
        )
