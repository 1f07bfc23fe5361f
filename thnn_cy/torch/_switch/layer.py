"""Describes one of PyTorch's convolutions to the engines, and plans its passes."""

from typing import Any

import torch
from torch import Tensor

from ...graph.convolving import CYCLES_PER_NANOSECOND
from .forms import (
    INVALID,
    Declined,
    Form,
    Sizes,
    engine,
    per_axis,
    require,
    require_real,
)


class Layer:
    """A convolution in the engine's terms, where a transposed one is a plain one's backward pass.

    `x` and `y` are the forms that PyTorch gives its input's gradient and its output.
    """

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
    ) -> None:
        require_real(input, weight, bias)
        axes = weight.ndim - 2
        require(1 <= axes <= 3 and input.ndim == weight.ndim)
        stride, padding, dilation, extra = (
            per_axis(sizes, axes) for sizes in (stride, padding, dilation, output_padding)
        )
        require(min(*stride, *dilation, groups) > 0 and min(*padding, *extra) >= 0)
        require(transposed or not any(extra))
        self.backend, last = backend_of(
            input, weight, bias, stride, padding, dilation, transposed, extra, groups
        )
        self.transposed, self.groups, self.stride = transposed, groups, stride
        self.options = {"stride": stride, "pad": padding, "pad_end": padding, "dilation": dilation}
        sizes, self.adjustment = [], []
        for size, kernel, step, pad, gap, more in zip(
            input.shape[2:], weight.shape[2:], stride, padding, dilation, extra, strict=True
        ):
            reach = gap * (kernel - 1) + 1 - 2 * pad
            require(more < step, "no kernel for an output padding of a stride or more")
            sizes.append(
                (size - 1) * step + reach + more if transposed else (size - reach) // step + 1
            )
            self.adjustment.append(more if transposed else (size - reach) % step)
        require(min(sizes) > 0)
        planes = weight.shape[1] * groups if transposed else len(weight)
        self.x = Form(input.dtype, input.shape, last)
        self.y = Form(input.dtype, (len(input), planes, *sizes), last)
        self.weight, self.bias = Form(input.dtype, weight.shape), Form(input.dtype, (planes,))
        self.kept = engine("convolution", input).KeptConvolution
        self.time, self.banded = 0.0, False

    def plan(self, direction: str, with_bias: bool = False) -> Any:
        """Plans a pass, and adds its nanoseconds on one thread to `time`."""
        ends = [self.x.stand_in(), self.y.stand_in()]
        if self.transposed != (direction == "backward"):
            ends.reverse()
        weight = self.weight.stand_in()
        operator = self.kept(
            direction,
            weight,
            groups=self.groups,
            adjustment=self.adjustment if direction == "backward" else 0,
            constant=False,
            **self.options,
        )
        time = operator.estimate(*ends)[1]
        depthwise = self.groups == self.x.shape[1] == self.y.shape[1]
        plain = direction == "forward" and not self.transposed
        if plain and self.x.last and (depthwise or self.groups == 1):
            # The general engine takes planar copies for all but Winograd's algorithm.
            banded = engine("banded", self.x).KeptRepacking(
                *ends, weight, with_bias=with_bias, groups=self.groups, **self.options
            )
            if banded.cycles < time * CYCLES_PER_NANOSECOND:
                self.time, self.banded = banded.cycles / CYCLES_PER_NANOSECOND, True
                return banded
        self.time += time
        return operator.reshape(*ends, with_bias=with_bias)


def backend_of(input: Tensor, weight: Tensor, *rest: Any) -> tuple[str, bool]:
    """Has PyTorch check a call, and name its back end and whether the result is channels-last."""
    try:
        backend = torch._C._select_conv_backend(input, weight, *rest)
    except RuntimeError:
        raise Declined(INVALID) from None
    sequence = input.ndim == 3
    if sequence:  # PyTorch runs it as an image of one row, from a contiguous copy.
        input = input if input.is_contiguous() else input.new_empty(1, 1, 1)
        input, weight = input.unsqueeze(2), weight.unsqueeze(2)
    layout = torch._C._conv_determine_backend_memory_format(input, weight, backend)
    last = layout != torch.contiguous_format
    require(not (sequence and last), "no kernel for channels-last sequences")
    return backend.name, last
