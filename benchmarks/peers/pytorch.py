"""PyTorch. Backward passes call aten directly, without autograd.

An operator's function takes the arguments as tensors and returns its passes.
"""

import itertools
import math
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


def local(a: Values, last: int) -> Passes:
    """One product per position, on patches copied from an input whose axis `last` is innermost."""
    rank = a["input"].ndim - 2

    def turn(tensor: Tensor) -> Tensor:
        """A sequence comes as frames of features. This makes it planar, or turns a result back."""
        return tensor.mT if rank == 1 else tensor

    image, grad = turn(a["input"]), turn(a["gradOutput"])
    kernel, stride, pad = (axes(a, name, "THW"[-rank:]) for name in ("k", "d", "pad"))
    padded = F.pad(image, [each for each in reversed(pad) for _ in range(2)])
    order = (*(axis for axis in range(rank + 2) if axis != last % (rank + 2)), last % (rank + 2))
    batch, planes, *size = grad.shape
    count = math.prod(size)

    def windows_of(x: Tensor) -> Tensor:
        """A view of shape (*positions, N, C, *kernel)."""
        for axis in range(rank):
            x = x.unfold(2 + axis, kernel[axis], stride[axis])
        return x.movedim((0, 1), (rank, rank + 1))

    windows = windows_of(stored(padded, order))
    # The patch's axes are ordered so that the copy moves the longest runs.
    channels_last, batch_last = last == 1, last == 0
    channels = -1 if channels_last else rank + 1
    weight = a["weight"].movedim(rank + 1, channels)
    w = weight.reshape(count, planes, -1)
    packed = stored(w, (0, 2, 1)) if batch > 1 else w  # whichever makes the forward pass faster
    bias = turn(a["bias"]).reshape(planes, count, 1).transpose(0, 1).contiguous()
    g = grad.reshape(batch, planes, count).permute(2, 0, 1).contiguous()

    def patches() -> Tensor:
        if batch_last:
            return windows.movedim(rank, -1).reshape(count, -1, batch).mT
        return windows.movedim(rank + 1, channels).reshape(count, batch, -1)

    def forward() -> Tensor:
        if batch_last:
            return torch.baddbmm(bias, packed, patches().mT).permute(2, 1, 0)
        return torch.baddbmm(bias.mT, patches(), packed.mT).permute(1, 2, 0)

    def folded() -> Tensor:
        columns = torch.bmm(g, w).permute(1, 2, 0)
        if rank == 2:
            return F.fold(columns, image.shape[2:], kernel, 1, pad, stride)
        return F.fold(columns, (1, image.shape[2]), (1, *kernel), 1, (0, *pad), (1, *stride))[
            :, :, 0
        ].mT

    def added_by_taps() -> Tensor:
        """`fold` takes no volumes."""
        columns = torch.bmm(w.mT, g.mT).view(*size, -1, *kernel, batch).movedim(-1, rank)
        total = padded.new_zeros(*padded.shape[1:], batch).movedim(-1, 0)
        targets = windows_of(total)
        for tap in itertools.product(*map(range, kernel)):
            targets[..., *tap].add_(columns[..., *tap])
        return total[..., *(slice(p, p + n) for p, n in zip(pad, image.shape[2:], strict=True))]

    def gradients(returned: tuple[Tensor, Tensor]) -> list[Array]:
        gradient = returned[0].reshape(weight.shape).movedim(channels, rank + 1)
        return as_is([gradient, turn(returned[1].T.reshape(planes, *size))])

    passes = {
        "forward": Contender(forward, lambda y: as_is(turn(y.reshape(grad.shape)))),
        "parameters": Contender(lambda: (torch.bmm(g.mT, patches()), g.sum(1)), gradients),
    }
    if not channels_last and batch_last == (rank == 3):
        passes["input"] = plain(added_by_taps if batch_last else folded)
    return passes


def max_pooling(a: Values, channels_last: bool) -> Passes:
    x, g = laid_out(a["input"], channels_last), laid_out(a["gradOutput"], channels_last)
    window = *(axes(a, name, "THW") for name in ("k", "d", "p", "dilation")), False
    forward = plain(aten.max_pool3d_with_indices.default, x, *window)
    backward = aten.max_pool3d_with_indices_backward.default
    return {"forward": forward, "input": plain(backward, g, x, *window, forward.call()[1])}


def sampler(a: Values, channels_last: bool) -> Passes:
    x, g = laid_out(a["input"], channels_last), laid_out(a["gradOutput"], channels_last)
    arguments = x, a["grid"], 0, 0, True  # bilinear, zero padding, aligned corners
    name = f"grid_sampler_{x.ndim - 2}d"
    return {
        "forward": plain(getattr(torch, name), *arguments),
        "input": plain(getattr(aten, f"{name}_backward").default, g, *arguments, [True, True]),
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
PATCH_LAYOUTS = {"PyTorch": -1, "PyTorch channels-last": 1, "PyTorch batch-last": 0}
# Each operator's function, and by contender's name the second argument that it gets.
OPERATORS: dict[str, tuple[Callable[[Values, Any], Passes], dict[str, Any]]] = {
    "SpatialConvolutionMM": (convolution, LAYOUTS),
    "VolumetricConvolutionMM": (convolution, LAYOUTS),
    "TemporalConvolutionLocal": (local, PATCH_LAYOUTS),
    "SpatialConvolutionLocal": (local, PATCH_LAYOUTS),
    "VolumetricConvolutionLocal": (local, PATCH_LAYOUTS),
    "VolumetricDilatedMaxPooling": (max_pooling, LAYOUTS),
    "SpatialGridSamplerBilinear": (sampler, LAYOUTS),
    "VolumetricGridSamplerBilinear": (sampler, LAYOUTS),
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
