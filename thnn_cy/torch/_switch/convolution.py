"""Plans convolutions and their gradients, and decides which of them to serve."""

from typing import Any

from torch import Tensor

from . import costs
from .forms import (
    Form,
    Kernel,
    Planner,
    require,
    require_real,
)
from .layer import Layer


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
