"""PyTorch's convolutions and linear layer."""

from typing import Any

import torch
from torch import Tensor

from . import Passes, Values, aten, plain, seen_as


def passes(x: Tensor, w: Tensor, b: Tensor, g: Tensor, *window: Any) -> Passes:
    """`window` is the stride, padding, dilation, transposition, output padding and groups."""
    backward = aten.convolution_backward.default
    arguments = g, x, w, [len(b)], *window
    return {
        "forward": plain(torch.convolution, x, w, b, *window),
        "input": plain(backward, *arguments, [True, False, False]),
        "parameters": plain(backward, *arguments, [False, True, True]),
    }


def window(a: Values, axes: str, full: bool, groups: int) -> tuple[Any, ...]:
    stride = [a.get("d" + axis, 1) for axis in axes]
    pad = [a.get("pad" + axis, a.get("p" + axis, 0)) for axis in axes]
    dilation = [a.get("dilation" + axis, 1) for axis in axes]
    return stride, pad, dilation, full, [0] * len(axes), groups


def convolution(a: Values, full: bool = False) -> Passes:
    axes = "THW"[5 - a["input"].ndim :]
    arrays = a["input"], a["weight"], a["bias"], a["gradOutput"]
    return passes(*arrays, *window(a, axes, full, a.get("groups", 1)))


def transposed(a: Values) -> Passes:
    return convolution(a, full=True)


def depthwise(a: Values) -> Passes:
    w, b = a["weight"].transpose(0, 1).contiguous(), a["bias"][0]
    found = passes(a["input"], w, b, a["gradOutput"], *window(a, "HW", False, len(b)))
    swapped = seen_as(lambda r: (r[1].swapaxes(0, 1), r[2][None]), found["parameters"].call)
    return found | {"parameters": swapped}


def along_frames(a: Values, w: Tensor, groups: int) -> Passes:
    """(N, L, F) is PyTorch's channels-last layout of images with one row."""
    x, g = (a[name].transpose(1, 2).unsqueeze(2) for name in ("input", "gradOutput"))
    found = passes(x, w, a["bias"], g, *window(a, "HW", False, groups))

    def frames(planes: Tensor) -> Tensor:
        return planes[:, :, 0].swapaxes(1, 2)

    shape = a["weight"].shape
    return {
        "forward": seen_as(frames, found["forward"].call),
        "input": seen_as(lambda r: frames(r[0]), found["input"].call),
        "parameters": seen_as(
            lambda r: (frames(r[1]).reshape(shape), r[2]), found["parameters"].call
        ),
    }


def temporal(a: Values) -> Passes:
    w = a["weight"].view(len(a["weight"]), 1, -1, a["input"].shape[2]).permute(0, 3, 1, 2)
    return along_frames(a, w, 1)


def rows(a: Values) -> Passes:
    w = a["weight"]
    if not a["featFirst"]:
        return along_frames(a, w.unsqueeze(2), len(w))
    return passes(a["input"], w, a["bias"], a["gradOutput"], *window(a, "W", False, len(w)))


def linear(a: Values) -> Passes:
    x, w, g = a["input"], a["weight"], a["gradOutput"]
    return {
        "forward": plain(torch.addmm, a["bias"], x, w.T),
        "input": plain(torch.mm, g, w),
        "parameters": plain(lambda: (torch.mm(g.T, x), g.sum(0))),
    }


OPERATORS = {
    "SpatialConvolutionMM": convolution,
    "SpatialDilatedConvolution": convolution,
    "VolumetricConvolution": convolution,
    "VolumetricConvolutionMM": convolution,
    "VolumetricDilatedConvolution": convolution,
    "SpatialFullConvolution": transposed,
    "SpatialFullDilatedConvolution": transposed,
    "VolumetricFullConvolution": transposed,
    "VolumetricFullDilatedConvolution": transposed,
    "SpatialDepthWiseConvolution": depthwise,
    "TemporalConvolution": temporal,
    "TemporalRowConvolution": rows,
    "Linear": linear,
}
