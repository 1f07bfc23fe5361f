"""Plans batch norm and group norm. PyTorch runs instance norm as a batch norm of one sample."""

import math
from typing import Any

from torch import Tensor

from . import costs
from .forms import (
    Form,
    Kernel,
    Planner,
    empty_strided,
    engine,
    looks_channels_last,
    require,
    require_real,
)

# The elements from which a call gains more than the switch costs, as measured on random shapes.
FEWEST, FEWEST_IN_COLUMNS, FEWEST_IN_GROUPS, FEWEST_BACKWARD = 1 << 15, 1 << 17, 1 << 18, 1 << 19
SHORTEST_PLANE = 256  # The engine's group norm has a fixed cost for each plane.


def is_dense(tensor: Tensor) -> bool:
    """Whether it is contiguous, or is a channels-last batch of images or volumes."""
    last = tensor.ndim in (4, 5) and Form(tensor.dtype, tensor.shape, last=True).fits(
        tensor.stride()
    )
    return bool(last or tensor.is_contiguous())


def plan_layer(input: Tensor, x: Form, arrays: dict[str, Form], **options: Any) -> Any:
    require(options["epsilon"] > 0, "no kernel for an eps of 0 or less")
    images = Form(x.dtype, (*x.shape[:2], math.prod(x.shape[2:])), x.last).stand_in()
    operands = [images] * (3 if "grad_weight" in arrays else 2)
    own = {name: form.stand_in() for name, form in arrays.items()}
    return engine("channelwise", input).KeptNormLayer(*operands, **options, **own)


def by_channel(input: Tensor, **tensors: Tensor | None) -> dict[str, Form]:
    """Checks a layer's input and its own tensors, and returns the forms of those that it has."""
    require_real(input, *tensors.values())
    require(input.ndim > 1)
    form = Form(input.dtype, input.shape[1:2])
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for tensor in given.values():
        require(tensor.shape == form.shape)
        require(form.fits(tensor.stride()), "no kernel for strided parameters")
    return dict.fromkeys(given, form)


def plan_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    train: bool,
    momentum: float,
    eps: float,
) -> Kernel:
    arrays = by_channel(input, weight=weight, bias=bias, running_mean=mean, running_var=variance)
    require(not train or input.numel() > input.shape[1])
    last = not input.is_contiguous() and (is_dense(input) or looks_channels_last(input))
    # With running statistics both make one pass at the speed of memory, if the input is dense.
    fewest = FEWEST_IN_COLUMNS if last or input.ndim == 2 else FEWEST
    costs.require_gain((train or not is_dense(input)) and input.numel() >= fewest)
    x, channels = Form(input.dtype, input.shape, last), Form(input.dtype, input.shape[1:2])
    if train:
        arrays |= {"save_mean": channels, "save_std": channels}
    plan = plan_layer(input, x, arrays, train=train, momentum=momentum, epsilon=eps)
    read, saved = x.reader(input), channels.shape if train else (0,)
    address = Tensor.data_ptr if train else Tensor.const_data_ptr

    def normalize(
        input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *_: object
    ) -> tuple[Tensor, ...]:
        input, output = read(input), x.new()
        addresses = [input.const_data_ptr(), output.data_ptr()]
        if weight is not None:
            addresses.append(weight.const_data_ptr())
        if bias is not None:
            addresses.append(bias.const_data_ptr())
        if mean is not None:
            addresses += address(mean), address(variance)
        means, inverses = empty_strided(saved, (1,), x.dtype), empty_strided(saved, (1,), x.dtype)
        if train:
            addresses += means.data_ptr(), inverses.data_ptr()
        plan.run_at(*addresses)
        return output, means, inverses

    return normalize


def plan_batch_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    _mean: object,
    _variance: object,
    means: Tensor | None,
    inverses: Tensor | None,
    train: bool,
    eps: float,
    wanted: list[bool],
) -> Kernel:
    require(train and wanted[0], "no kernel for running statistics, or for the parameters alone")
    costs.require_gain(input.numel() >= FEWEST_BACKWARD)
    require_real(input, grad)
    arrays = by_channel(input, weight=weight, save_mean=means, save_std=inverses)
    last = looks_channels_last(input)
    require(not (last and input.is_contiguous()), "ambiguous strides")
    x, channels = Form(input.dtype, input.shape, last), Form(input.dtype, input.shape[1:2])
    require(x.fits(input.stride()) or not is_dense(input), "ambiguous strides")
    arrays |= {"grad_weight": channels, "grad_bias": channels}
    plan = plan_layer(input, x, arrays, epsilon=eps)
    read_input, read_grad = x.reader(input), x.reader(grad)

    def differentiate(grad: Tensor, input: Tensor, weight: Any, *rest: Any) -> Any:
        input, grad, grad_input = read_input(input), read_grad(grad), x.new()
        sums = channels.new().zero_(), channels.new().zero_()
        tensors = input, grad_input, grad, weight, *rest[2:4], *sums
        plan.run_at(*[tensor.const_data_ptr() for tensor in tensors if tensor is not None])
        return grad_input, sums[0] if wanted[1] else None, sums[1] if wanted[2] else None

    return differentiate


def plan_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    samples: int,
    channels: int,
    positions: int,
    groups: int,
    eps: float,
) -> Kernel:
    arrays = by_channel(input, weight=weight, bias=bias)
    require((samples, channels, positions) == (*input.shape[:2], math.prod(input.shape[2:])))
    x = Form(input.dtype, input.shape, looks_channels_last(input))
    require(x.fits(input.stride()) and groups > 0)
    costs.require_gain(positions >= SHORTEST_PLANE and x.size >= FEWEST_IN_GROUPS)
    saved = Form(input.dtype, (samples, groups))
    arrays |= {"save_mean": saved, "save_std": saved}
    plan = plan_layer(input, x, arrays, groups=groups, epsilon=eps)

    def normalize(input: Tensor, weight: Any, bias: Any, *_: object) -> tuple[Tensor, ...]:
        output, means, inverses = x.new(), saved.new(), saved.new()
        tensors = input, output, weight, bias, means, inverses
        plan.run_at(*[tensor.const_data_ptr() for tensor in tensors if tensor is not None])
        return output, means, inverses

    return normalize


PLANNERS: dict[str, Planner] = {
    "native_batch_norm": plan_batch_norm,
    "_native_batch_norm_legit": plan_batch_norm,  # AOTAutograd's graphs call this one.
    "native_batch_norm_backward": plan_batch_norm_backward,
    "native_group_norm": plan_group_norm,
}
