"""Plans convolutions and their gradients, and decides which of them to serve."""

from typing import Any

import torch
from torch import Tensor

from ...graph.convolving import CYCLES_PER_NANOSECOND
from . import costs
from .forms import (
    INVALID,
    Declined,
    Form,
    Kernel,
    Planner,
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


def plan_forward(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Kernel:
    layer = Layer(input, weight, bias, *options[:6])
    plan = layer.plan("backward" if layer.transposed else "forward", bias is not None)
    costs.require_gain(costs.is_faster(layer, "forward"))
    read_input, read_weight, y = layer.x.reader(input), layer.weight.reader(weight), layer.y
    require(bias is None or bias.shape == layer.bias.shape)

    def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, *_: object) -> Tensor:
        input, weight, output = read_input(input), read_weight(weight), y.new()
        addresses = input.const_data_ptr(), output.data_ptr(), weight.const_data_ptr()
        if bias is None:
            plan.run_at(*addresses)
        else:
            bias = bias.contiguous()
            plan.run_at(*addresses, bias.const_data_ptr())
        return output

    return convolve


def plan_backward(grad: Tensor, input: Tensor, weight: Tensor, _: object, *options: Any) -> Kernel:
    require_real(input, grad)
    layer = Layer(input, weight, None, *options[:6])
    wants_input, wants_weight, wants_bias = options[6]
    require(wants_input or wants_weight, "no kernel for the bias's gradient alone")
    x, transposed = layer.x, layer.transposed
    fused_bias = wants_bias and wants_weight and not transposed
    by_data = wants_input and layer.plan("forward" if transposed else "backward")
    by_weight = wants_weight and layer.plan("parameters", fused_bias)
    costs.require_gain(costs.is_faster(layer, "backward", wants_input + wants_weight))
    read_grad, read_input = layer.y.reader(grad), x.reader(input)
    read_weight = layer.weight.reader(weight)
    # The engine's sums are contiguous, which a channels-last weight with one tap is too.
    result = Form(x.dtype, weight.shape, x.last)
    sums = result if result.fits(layer.weight.strides) else layer.weight
    lay_out = result.copier(sums.strides)
    summed = [0, *range(2, grad.ndim)]

    def differentiate(grad: Tensor, input: Tensor, weight: Tensor, *_: object) -> Any:
        grad, grad_input, grad_weight, grad_bias = read_grad(grad), None, None, None
        if by_data:
            weight, grad_input = read_weight(weight), x.new()
            by_data.run_at(grad.const_data_ptr(), grad_input.data_ptr(), weight.const_data_ptr())
        if by_weight:
            input, grad_weight = read_input(input), sums.new().zero_()
            ends = (grad, input) if transposed else (input, grad)
            addresses = [*(end.const_data_ptr() for end in ends), grad_weight.data_ptr()]
            if fused_bias:
                grad_bias = layer.bias.new().zero_()
                addresses.append(grad_bias.data_ptr())
            by_weight.run_at(*addresses)
            grad_weight = lay_out(grad_weight)
        if wants_bias and not fused_bias:
            grad_bias = grad.sum(summed)
        return grad_input, grad_weight, grad_bias

    return differentiate


# `convolution` calls `_convolution`, which is also the operator that TorchScript's tracer records.
PLANNERS: dict[str, Planner] = {"_convolution": plan_forward, "convolution_backward": plan_backward}
