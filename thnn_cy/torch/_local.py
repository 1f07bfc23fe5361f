"""The locally connected layers and their operators."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import _functions as thnn
from .._keras import Shape, named_padding, one_per_axis, output_size, read_layer
from ._checks import Size, check_tensors
from ._library import operator
from ._operators import Array, Gradients, Needed, Sizes, like_input, scalars_of

# The operators take one to three spatial axes, and a weight of shape (*positions, O, I, *kernel).
WINDOW = "int[] stride, int[] padding, int[] padding_end"
KINDS = {1: "Temporal", 2: "Spatial", 3: "Volumetric"}


def run(verb: str, arrays: tuple[Array | None, ...], *window: Sizes) -> Any:
    stride, padding, padding_end = window
    names = scalars_of("THW"[-len(stride) :], "d", "pad", "padEnd")
    scalars = dict(zip(names, (*stride, *padding, *padding_end), strict=True))
    if len(stride) == 1:
        scalars["featFirst"] = True
    return getattr(thnn, f"{KINDS[len(stride)]}ConvolutionLocal_{verb}")(*arrays, **scalars)


def bias_shape(weight: Any) -> Shape:
    axes = weight.ndim // 2 - 1
    return weight.shape[axes], *weight.shape[:axes]


def local_backward(
    grad: Tensor, needed: Needed, input: Tensor, weight: Tensor, bias: Tensor, *window: Sizes
) -> Gradients:
    arguments = input, weight, grad, *window
    grad_input = local_grad_input(*arguments) if needed[0] else None
    return grad_input, *(local_grad_parameters(*arguments) if any(needed[1:]) else (None, None))


@operator(
    f"(Tensor input, Tensor weight, Tensor bias, {WINDOW}) -> Tensor",
    lambda input, weight, bias, *_: input.new_empty((*input.shape[: -bias.ndim], *bias.shape)),
    local_backward,
)
def local(input: Array, weight: Array, bias: Array, *window: Sizes) -> Any:
    return run("updateOutput", (input, None, weight, bias), *window)


@operator(f"(Tensor input, Tensor weight, Tensor grad, {WINDOW}) -> Tensor", like_input)
def local_grad_input(input: Array, weight: Array, grad: Array, *window: Sizes) -> Any:
    return run("updateGradInput", (input, grad, None, weight), *window)


@operator(
    f"(Tensor input, Tensor weight, Tensor grad, {WINDOW}) -> (Tensor, Tensor)",
    lambda input, weight, *_: (like_input(weight), weight.new_empty(bias_shape(weight))),
)
def local_grad_parameters(input: Array, weight: Array, grad: Array, *window: Sizes) -> Any:
    grads = np.zeros(weight.shape, weight.dtype), np.zeros(bias_shape(weight), weight.dtype)
    run("accGradParameters", (input, grad, *grads), *window)
    return grads


class LocallyConnected(torch.nn.Module):  # type: ignore[misc]
    """A convolution in which every output position has its own filters and bias.

    It maps ([N,] in_channels, *input_size) to ([N,] out_channels, *output_size). `weight` is
    (*output_size, out_channels, in_channels, *kernel_size) and `bias` is (out_channels,
    *output_size). Both start from the same distribution as `torch.nn.Conv2d`'s. `padding` may be
    "valid" or "same", as in Keras 2's locally connected layers.
    """

    axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: Size,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if min(in_channels, out_channels) < 1:
            raise ValueError(
                f"{name}: in_channels is {in_channels} and out_channels is {out_channels}, "
                "expected at least 1"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.input_size = one_per_axis(f"{name}: input_size", input_size, self.axes)
        self.kernel_size = one_per_axis(f"{name}: kernel_size", kernel_size, self.axes)
        self.stride = one_per_axis(f"{name}: stride", stride, self.axes)
        self.padding: Shape | str = (
            padding
            if isinstance(padding, str)
            else one_per_axis(f"{name}: padding", padding, self.axes, least=0)
        )
        self.output_size = output_size(
            self.input_size, self.kernel_size, self.stride, *self._margins()
        )
        if min(self.output_size) < 1:
            raise ValueError(
                f"{name}: kernel_size is {self.kernel_size}, expected it to fit in input_size "
                f"{self.input_size} with padding {self.padding!r}"
            )

        def parameter(*shape: int) -> Tensor:
            return torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(*self.output_size, out_channels, in_channels, *self.kernel_size)
        self.bias = parameter(out_channels, *self.output_size) if bias else None
        self.reset_parameters()

    @classmethod
    def from_keras(
        cls,
        kernel: ArrayLike,
        bias: ArrayLike | None,
        input_shape: Sequence[int],
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        implementation: int | None = None,
    ) -> Self:
        """The layer that computes what a Keras 2 layer with these weights and arguments does.

        `input_shape` is that of one sample, in `data_format`. The result takes channels first.
        """
        settings = input_shape, kernel_size, strides, padding, data_format, implementation
        found = read_layer(cls.axes, kernel, bias, *settings)
        window = found.size, found.kernel, found.stride, padding
        layer = cls(found.inputs, found.outputs, *window, bias=False, device="meta")
        layer.weight = torch.nn.Parameter(torch.from_numpy(found.weight))
        if found.bias is not None:
            layer.bias = torch.nn.Parameter(torch.from_numpy(found.bias))
        return layer

    @property
    def fan_in(self) -> int:
        """The inputs of one output, which `torch.nn.init` cannot tell from the weight's shape."""
        return self.in_channels * math.prod(self.kernel_size)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.fan_in)
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def _margins(self) -> tuple[Shape, Shape]:
        if isinstance(self.padding, str):
            return named_padding(type(self).__name__, self.padding, self.kernel_size)
        return self.padding, self.padding

    def forward(self, input: Tensor) -> Tensor:
        name, weight, bias = type(self).__name__, self.weight, self.bias
        if bias is None:
            bias = weight.new_zeros(self.out_channels, *self.output_size)
        check_tensors(name, input=input, weight=weight, bias=bias)
        if input.shape[-1 - self.axes :] != (self.in_channels, *self.input_size):
            raise ValueError(
                f"{name}: input has shape {tuple(input.shape)}, expected it to end with "
                f"{(self.in_channels, *self.input_size)}"
            )
        return local(input, weight, bias, self.stride, *self._margins())

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, input_size={self.input_size}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding!r}, "
            f"bias={self.bias is not None}"
        )


class LocallyConnected1d(LocallyConnected):
    """A locally connected layer on ([N,] in_channels, length)."""

    axes = 1


class LocallyConnected2d(LocallyConnected):
    """A locally connected layer on ([N,] in_channels, height, width)."""

    axes = 2


class LocallyConnected3d(LocallyConnected):
    """A locally connected layer on ([N,] in_channels, depth, height, width)."""

    axes = 3
