"""The poolings, unpoolings and SpatialSubSampling."""

import torch
from torch import Tensor
from torch.nn import functional as F

from . import Passes, Values, aten, axes, plain, seen_as


def letters(a: Values) -> str:
    return "THW"[5 - a["input"].ndim :]


def maximum(a: Values) -> Passes:
    x, order = a["input"], letters(a)
    names = "k", "d", "p" if "pW" in a else "pad"
    dilation = [a.get(f"dilation{axis}", 1) for axis in order]
    window = *(axes(a, name, order) for name in names), dilation, False
    name = f"max_pool{len(order)}d"
    if not a.get("with_indices", True):
        return {"forward": plain(getattr(torch, name), x, *window)}
    backward = getattr(aten, f"{name}_with_indices_backward").default
    return {
        "forward": plain(getattr(aten, f"{name}_with_indices").default, x, *window),
        "input": plain(backward, a["gradOutput"], x, *window, a["indices"]),
    }


def temporal(a: Values) -> Passes:
    """(N, L, F) is a channels-last image (N, F, L, 1), whose indices count from frame 0."""
    x, g = (a[name].transpose(1, 2).unsqueeze(3) for name in ("input", "gradOutput"))
    window = [a["kW"], 1], [a["dW"], 1], [0, 0], [1, 1], False
    pool, backward = aten.max_pool2d_with_indices, aten.max_pool2d_with_indices_backward
    indices = pool(x, *window)[1]

    def frames(image: Tensor) -> Tensor:
        return image.squeeze(3).transpose(1, 2)

    return {
        "forward": seen_as(lambda both: frames(both[0]), pool.default, x, *window),
        "input": seen_as(frames, backward.default, g, x, *window, indices),
    }


def average(a: Values) -> Passes:
    x, order = a["input"], letters(a)
    window = *(axes(a, name, order) for name in ("k", "d", "pad")), False, True, None
    name = f"avg_pool{len(order)}d"
    return {
        "forward": plain(getattr(F, name), x, *window),
        "input": plain(getattr(aten, f"{name}_backward").default, a["gradOutput"], x, *window),
    }


def adaptive_average(a: Values) -> Passes:
    """To 1x1, PyTorch takes a mean, whose gradient is a division of the expanded gradOutput."""
    x, g, size = a["input"], a["gradOutput"], [a["oheight"], a["owidth"]]
    backward = plain(aten._adaptive_avg_pool2d_backward.default, g, x)
    if size == [1, 1]:
        backward = plain(torch.div, g.expand_as(x), x.shape[2] * x.shape[3])
    return {"forward": plain(aten.adaptive_avg_pool2d.default, x, size), "input": backward}


def adaptive_maximum(a: Values) -> Passes:
    x, size, pool = a["input"], [a["oheight"], a["owidth"]], aten.adaptive_max_pool2d.default
    backward = aten.adaptive_max_pool2d_backward.default
    return {
        "forward": seen_as(lambda both: both[0], pool, x, size),
        "input": plain(backward, a["gradOutput"], x, pool(x, size)[1]),
    }


def fractional(a: Values) -> Passes:
    x, order = a["input"], "HWT"[: a["input"].ndim - 2]
    sizes = axes(a, "poolSize", order), axes(a, "output", order)
    samples = a["randomSamples"].flip(2).contiguous() if len(order) == 3 else a["randomSamples"]
    name = f"fractional_max_pool{len(order)}d"
    backward = getattr(aten, f"{name}_backward").default
    return {
        "forward": plain(getattr(aten, name).default, x, *sizes, samples),
        "input": plain(backward, a["gradOutput"], x, *sizes, a["indices"]),
    }


def unpooling(a: Values) -> Passes:
    """PyTorch's autograd gathers the gradient."""
    x, g, indices = a["input"], a["gradOutput"], a["indices"]
    forward = plain(aten.max_unpool2d.default, x, indices, g.shape[2:])
    if x.ndim == 5:
        forward = plain(aten.max_unpool3d.default, x, indices, g.shape[2:], [2] * 3, [0] * 3)
    gather = torch.gather, g.flatten(2), 2, indices.flatten(2)
    return {"forward": forward, "input": seen_as(lambda flat: flat.view_as(x), *gather)}


def subsampling(a: Values) -> Passes:
    x, g = a["input"], a["gradOutput"]
    weight, bias = a["weight"].view(-1, 1, 1), a["bias"].view(-1, 1, 1)
    window = axes(a, "k"), axes(a, "d"), [0, 0], False, True, 1

    def parameters() -> tuple[Tensor, Tensor]:
        return F.avg_pool2d(x, *window).mul_(g).sum((0, 2, 3)), g.sum((0, 2, 3))

    return {
        "forward": plain(lambda: torch.addcmul(bias, F.avg_pool2d(x, *window), weight)),
        "input": plain(lambda: aten.avg_pool2d_backward.default(g * weight, x, *window)),
        "parameters": plain(parameters),
    }


def norms(a: Values) -> Passes:
    """lp_pool's formula, on an image whose rows are the features."""
    x, y, g = (
        a[n].view(len(a[n]), 1, a[n].shape[1], -1) for n in ("input", "output", "gradOutput")
    )
    power, window = a["power"], ([a["width"], 1], [a["stride"], 1], [0, 0], False, True, 1)

    def forward() -> Tensor:
        return F.avg_pool2d(x.pow(power), *window).pow_(1 / power)

    def backward() -> Tensor:
        spread = aten.avg_pool2d_backward.default(g / y.pow(power - 1), x, *window)
        return spread.mul_(x if power == 2 else x.pow(power - 1))

    return {
        "forward": seen_as(lambda result: result.view_as(a["output"]), forward),
        "input": seen_as(lambda result: result.view_as(a["input"]), backward),
    }


OPERATORS = {
    "SpatialMaxPooling": maximum,
    "SpatialDilatedMaxPooling": maximum,
    "VolumetricMaxPooling": maximum,
    "TemporalMaxPooling": temporal,
    "SpatialAveragePooling": average,
    "VolumetricAveragePooling": average,
    "SpatialAdaptiveAveragePooling": adaptive_average,
    "SpatialAdaptiveMaxPooling": adaptive_maximum,
    "SpatialFractionalMaxPooling": fractional,
    "VolumetricFractionalMaxPooling": fractional,
    "SpatialMaxUnpooling": unpooling,
    "VolumetricMaxUnpooling": unpooling,
    "SpatialSubSampling": subsampling,
    "FeatureLPPooling": norms,
}
