"""The operators in torch.ops.thnn_cy, each with its results' shapes and its gradients."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, int64

from .. import _functions as thnn
from ._library import operator

Array = NDArray[Any]
Sizes = Sequence[int]
Needed = Sequence[bool]
Gradients = tuple[Tensor | None, ...]


def positions(size: int, kernel: int, stride: int, pad: int, dilation: int = 1) -> int:
    return (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1


@functools.cache
def scalars_of(axes: str, *sizes: str) -> tuple[str, ...]:
    """The names of THNN's scalars, such as dH and dW. Interned keywords are matched faster."""
    return tuple(sys.intern(size + axis) for size in sizes for axis in axes)


def like_input(input: Tensor, *_: object) -> Tensor:
    return input.new_empty(input.shape)


# Convolution

WINDOW = "int[2] stride, int[2] padding, int[2] dilation, int groups"
CONVOLUTION_SCALARS = [*scalars_of("HW", "d", "pad", "dilation"), "groups"]


def convolution(stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> dict[str, Any]:
    return dict(zip(CONVOLUTION_SCALARS, (*stride, *padding, *dilation, groups), strict=True))


def fake_conv2d(input: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    sizes = map(positions, input.shape[-2:], weight.shape[2:], *window[:3])
    return input.new_empty((*input.shape[:-3], weight.shape[0], *sizes))


def conv2d_backward(
    grad: Tensor, needed: Needed, input: Tensor, weight: Tensor, bias: Tensor | None, *window: Any
) -> Gradients:
    arguments = input, weight, grad, *window
    grad_input = conv2d_grad_input(*arguments) if needed[0] else None
    grads = conv2d_grad_parameters(*arguments) if any(needed[1:]) else (None, None)
    return grad_input, grads[0], grads[1] if needed[2] else None


@operator(
    f"(Tensor input, Tensor weight, Tensor? bias, {WINDOW}) -> Tensor", fake_conv2d, conv2d_backward
)
def conv2d(input: Array, weight: Array, bias: Array | None, *window: Any) -> Any:
    return thnn.SpatialDilatedConvolution_updateOutput(
        input, weight=weight, bias=bias, **convolution(*window)
    )


@operator(f"(Tensor input, Tensor weight, Tensor grad, {WINDOW}) -> Tensor", like_input)
def conv2d_grad_input(input: Array, weight: Array, grad: Array, *window: Any) -> Any:
    return thnn.SpatialDilatedConvolution_updateGradInput(
        input, grad, weight=weight, **convolution(*window)
    )


@operator(
    f"(Tensor input, Tensor weight, Tensor grad, {WINDOW}) -> (Tensor, Tensor)",
    lambda input, weight, *_: (like_input(weight), weight.new_empty(weight.shape[0])),
)
def conv2d_grad_parameters(input: Array, weight: Array, grad: Array, *window: Any) -> Any:
    grads = np.zeros(weight.shape, weight.dtype), np.zeros(len(weight), weight.dtype)
    thnn.SpatialDilatedConvolution_accGradParameters(input, grad, *grads, **convolution(*window))
    return grads


# Max pooling

POOL = "int[3] kernel_size, int[3] stride, int[3] padding, int[3] dilation, bool ceil_mode"
POOL_SCALARS = [*scalars_of("THW", "k", "d", "p", "dilation"), "ceilMode"]


def pooling(kernel: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes, ceil: bool) -> Any:
    return dict(zip(POOL_SCALARS, (*kernel, *stride, *pad, *dilation, ceil), strict=True))


def positions_rounded_up(size: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    """A last window that would start in the padding is dropped."""
    count = positions(size + stride - 1, kernel, stride, pad, dilation)
    return count - 1 if (count - 1) * stride >= size + pad else count


def fake_max_pool3d(input: Tensor, *window: Any) -> Tensor:
    count: Any = positions_rounded_up if window[4] else positions
    return input.new_empty((*input.shape[:-3], *map(count, input.shape[-3:], *window[:4])))


def fake_max_pool3d_with_indices(input: Tensor, *window: Any) -> tuple[Tensor, Tensor]:
    output = fake_max_pool3d(input, *window)
    return output, output.new_empty(output.shape, dtype=int64)


def max_pool3d_backward(grad: Tensor, needed: Needed, input: Tensor, *rest: Any) -> Gradients:
    window = rest[:5]
    indices = rest[5] if rest[5:] else max_pool3d_with_indices(input, *window)[1]
    return (max_pool3d_grad_input(input, indices, grad, *window),)


@operator(f"(Tensor input, {POOL}) -> Tensor", fake_max_pool3d, max_pool3d_backward)
def max_pool3d(input: Array, *window: Any) -> Any:
    return thnn.VolumetricDilatedMaxPooling_updateOutput(
        input, **pooling(*window), with_indices=False
    )[0]


@operator(
    f"(Tensor input, {POOL}) -> (Tensor, Tensor)", fake_max_pool3d_with_indices, max_pool3d_backward
)
def max_pool3d_with_indices(input: Array, *window: Any) -> Any:
    return thnn.VolumetricDilatedMaxPooling_updateOutput(input, **pooling(*window))


@operator(f"(Tensor input, Tensor indices, Tensor grad, {POOL}) -> Tensor", like_input)
def max_pool3d_grad_input(input: Array, indices: Array, grad: Array, *window: Any) -> Any:
    return thnn.VolumetricDilatedMaxPooling_updateGradInput(
        input, grad, None, indices, **pooling(*window)
    )
