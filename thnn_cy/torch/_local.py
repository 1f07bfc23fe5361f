"""The locally connected layer and its operators."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _functions as thnn
from ._checks import Size, check_tensors, sizes_of
from ._library import operator
from ._operators import Array, Gradients, Needed, Sizes, like_input, per_axis, positions

STEPS = "int[2] stride, int[2] padding"


def local_planes(weight: Any) -> tuple[int, ...]:
    return weight.shape[2], weight.shape[0], weight.shape[1]


def steps(stride: Sizes, padding: Sizes) -> dict[str, Any]:
    return per_axis("HW", d=stride, pad=padding)


def local2d_backward(
    grad: Tensor, needed: Needed, input: Tensor, weight: Tensor, bias: Tensor, *window: Sizes
) -> Gradients:
    arguments = input, weight, grad, *window
    grad_input = local2d_grad_input(*arguments) if needed[0] else None
    return grad_input, *(local2d_grad_parameters(*arguments) if any(needed[1:]) else (None, None))


@operator(
    f"(Tensor input, Tensor weight, Tensor bias, {STEPS}) -> Tensor",
    lambda input, weight, *_: input.new_empty((*input.shape[:-3], *local_planes(weight))),
    local2d_backward,
)
def local2d(input: Array, weight: Array, bias: Array, *window: Sizes) -> Any:
    return thnn.SpatialConvolutionLocal_updateOutput(input, None, weight, bias, **steps(*window))


@operator(f"(Tensor input, Tensor weight, Tensor grad, {STEPS}) -> Tensor", like_input)
def local2d_grad_input(input: Array, weight: Array, grad: Array, *window: Sizes) -> Any:
    return thnn.SpatialConvolutionLocal_updateGradInput(input, grad, None, weight, **steps(*window))


@operator(
    f"(Tensor input, Tensor weight, Tensor grad, {STEPS}) -> (Tensor, Tensor)",
    lambda input, weight, *_: (like_input(weight), weight.new_empty(local_planes(weight))),
)
def local2d_grad_parameters(input: Array, weight: Array, grad: Array, *window: Sizes) -> Any:
    grads = np.zeros(weight.shape, weight.dtype), np.zeros(local_planes(weight), weight.dtype)
    thnn.SpatialConvolutionLocal_accGradParameters(input, grad, *grads, **steps(*window))
    return grads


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
        self.input_size = sizes_of("LocallyConnected2d: input_size", input_size, 2)
        self.kernel_size = sizes_of("LocallyConnected2d: kernel_size", kernel_size, 2)
        self.stride = sizes_of("LocallyConnected2d: stride", stride, 2)
        self.padding = sizes_of("LocallyConnected2d: padding", padding, 2, least=0)
        self.output_size = tuple(
            map(positions, self.input_size, self.kernel_size, self.stride, self.padding)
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
        check_tensors("LocallyConnected2d", input=input, weight=weight, bias=bias)
        if input.shape[-3:] != (self.in_channels, *self.input_size):
            raise ValueError(
                f"LocallyConnected2d: input has shape {tuple(input.shape)}, expected it to end "
                f"with {(self.in_channels, *self.input_size)}"
            )
        return local2d(input, weight, bias, self.stride, self.padding)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, input_size={self.input_size}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"bias={self.bias is not None}"
        )
