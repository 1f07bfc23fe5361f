"""PyTorch. Backward passes call aten directly, without autograd.

An operator's function takes the arguments as tensors and returns its passes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import Array, Contender, Values

aten = torch.ops.aten
Passes = dict[str, Contender]


def as_is(returned: Any) -> list[Array]:
    tensors = [returned] if isinstance(returned, Tensor) else returned
    return [tensor.contiguous().numpy() for tensor in tensors if tensor is not None]


def plain(function: Callable[..., Any], *arguments: Any) -> Contender:
    return Contender(partial(function, *arguments), as_is)


def axes(a: Values, name: str, order: str = "HW") -> list[int]:
    return [a[name + axis] for axis in order]


def stored(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """The same tensor, with its axes in memory in this order."""
    moved = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return moved.permute([order.index(axis) for axis in range(len(order))])


def laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    return stored(tensor, (0, *range(2, tensor.ndim), 1)) if channels_last else tensor


def convolution(a: Values, channels_last: bool) -> Passes:
    x, w, g = (laid_out(a[name], channels_last) for name in ("input", "weight", "gradOutput"))
    order, pad = ("HW", "pad") if x.ndim == 4 else ("THW", "p")
    window = axes(a, "d", order), axes(a, pad, order), [1] * len(order), False, [0] * len(order), 1
    backward = aten.convolution_backward.default, g, x, w, [len(w)], *window
    return {
        "forward": plain(torch.convolution, x, w, a["bias"], *window),
        "input": plain(*backward, [True, False, False]),
        "parameters": plain(*backward, [False, True, True]),
    }


def local(a: Values, order: tuple[int, ...]) -> Passes:
    """One product per position, on patches copied from an input that is stored in `order`."""
    (kH, kW), (dH, dW), (padH, padW) = axes(a, "k"), axes(a, "d"), axes(a, "pad")
    x = stored(F.pad(a["input"], (padW, padW, padH, padH)), order)
    batch, planes, height, width = a["gradOutput"].shape
    count = height * width
    windows = x.unfold(2, kH, dH).unfold(3, kW, dW).permute(2, 3, 0, 1, 4, 5)
    # The patch's axes are ordered so that the copy moves the longest runs.
    channels_last, batch_last = order[-1] == 1, order[-1] == 0
    patch = (0, 1, 2, 4, 5, 3) if channels_last else (0, 1, 2, 3, 4, 5)
    weight = a["weight"].permute(patch)
    w = weight.reshape(count, planes, -1)
    packed = stored(w, (0, 2, 1)) if batch > 1 else w  # whichever makes the forward pass faster
    bias = a["bias"].reshape(planes, count, 1).transpose(0, 1).contiguous()
    g = a["gradOutput"].reshape(batch, planes, count).permute(2, 0, 1).contiguous()

    def patches() -> Tensor:
        if batch_last:
            return windows.permute(0, 1, 3, 4, 5, 2).reshape(count, -1, batch).mT
        return windows.permute(patch).reshape(count, batch, -1)

    def forward() -> Tensor:
        if batch_last:
            return torch.baddbmm(bias, packed, patches().mT).permute(2, 1, 0)
        return torch.baddbmm(bias.mT, patches(), packed.mT).permute(1, 2, 0)

    def input() -> Tensor:
        columns = torch.bmm(g, w).permute(1, 2, 0)
        return F.fold(columns, a["input"].shape[2:], (kH, kW), 1, (padH, padW), (dH, dW))

    def gradients(returned: tuple[Tensor, Tensor]) -> list[Array]:
        gradient = returned[0].reshape(weight.shape).permute([patch.index(i) for i in range(6)])
        return as_is([gradient, returned[1].T.reshape(planes, height, width)])

    passes = {
        "forward": Contender(forward, lambda y: as_is(y.reshape(a["gradOutput"].shape))),
        "parameters": Contender(lambda: (torch.bmm(g.mT, patches()), g.sum(1)), gradients),
    }
    return passes if channels_last or batch_last else {**passes, "input": plain(input)}


def max_pooling(a: Values, channels_last: bool) -> Passes:
    x, g = laid_out(a["input"], channels_last), laid_out(a["gradOutput"], channels_last)
    window = *(axes(a, name, "THW") for name in ("k", "d", "p", "dilation")), False
    forward = plain(aten.max_pool3d_with_indices.default, x, *window)
    backward = aten.max_pool3d_with_indices_backward.default
    return {"forward": forward, "input": plain(backward, g, x, *window, forward.call()[1])}


def sampler(a: Values, channels_last: bool) -> Passes:
    x, g = laid_out(a["input"], channels_last), laid_out(a["gradOutput"], channels_last)
    arguments = x, a["grid"], 0, 0, True  # bilinear, zero padding, aligned corners
    return {
        "forward": plain(torch.grid_sampler_2d, *arguments),
        "input": plain(aten.grid_sampler_2d_backward.default, g, *arguments, [True, True]),
    }


def subsampling(a: Values, pooled: bool) -> Passes:
    x, w, g, kernel, stride = (a[name] for name in ("input", "weight", "gradOutput", "kW", "dW"))
    bias, frames, shape, axis = a["bias"], tuple(range(x.ndim - 1)), x.shape, x.ndim - 2
    if pooled:  # (N, L, F) is a channels-last image (N, F, L, 1).
        x, g = (t.view(-1, t.shape[-2], 1, len(w)).permute(0, 3, 1, 2) for t in (x, g))
        w, bias, frames = w.view(-1, 1, 1), bias.view(-1, 1, 1), (0, 2, 3)
        window = [kernel, 1], [stride, 1], [0, 0], False, True, 1
        sums = partial(F.avg_pool2d, x, *window)
    else:
        sums = partial(torch.sum, x.unfold(axis, kernel, stride), -1)

    def input() -> Any:
        if pooled:
            return aten.avg_pool2d_backward.default(g * w, x, *window)
        spread = (g * w).unsqueeze(-1).expand(*g.shape, kernel)
        return aten.unfold_backward.default(spread, shape, axis, kernel, stride)

    def sequence(y: Tensor) -> list[Array]:
        return as_is(y.permute(0, 2, 3, 1).reshape(*shape[:-2], -1, shape[-1]) if pooled else y)

    def forward() -> Tensor:
        y = sums()
        return torch.addcmul(bias, y, w, out=y)

    return {
        "forward": Contender(forward, sequence),
        "input": Contender(input, sequence),
        "parameters": plain(lambda: (sums().mul_(g).sum(frames), g.sum(frames))),
    }


LAYOUTS = {"PyTorch": False, "PyTorch channels-last": True}
# Each operator's function, and by contender's name the second argument that it gets.
OPERATORS: dict[str, tuple[Callable[[Values, Any], Passes], dict[str, Any]]] = {
    "SpatialConvolutionMM": (convolution, LAYOUTS),
    "VolumetricConvolutionMM": (convolution, LAYOUTS),
    "SpatialConvolutionLocal": (
        local,
        {
            "PyTorch": (0, 1, 2, 3),
            "PyTorch channels-last": (0, 2, 3, 1),
            "PyTorch batch-last": (1, 2, 3, 0),
        },
    ),
    "VolumetricDilatedMaxPooling": (max_pooling, LAYOUTS),
    "SpatialGridSamplerBilinear": (sampler, LAYOUTS),
    "TemporalSubSampling": (subsampling, {"PyTorch unfold": False, "PyTorch avg_pool2d": True}),
}


def start(values: Values, threads: int) -> Values:
    """Sets PyTorch up, and copies the arrays into its own aligned memory."""
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return {k: torch.tensor(v) if hasattr(v, "shape") else v for k, v in values.items()}


def contenders(operator: str, pass_: str, values: Values, threads: int) -> dict[str, Contender]:
    a = start(values, threads)
    function, variants = OPERATORS[operator]
    passes = {name: function(a, variant) for name, variant in variants.items()}
    return {name: each[pass_] for name, each in passes.items() if pass_ in each}
