"""The activations. Where aten has no backward kernel, autograd's formula works in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import Passes, Values, aten, plain, seen_as

Function = Callable[..., Any]
nn = torch._C._nn  # What torch.nn.functional calls, without its Python.


def paired(forward: Function, backward: Function, reads: str, *scalars: str) -> Function:
    """For forward(input, *scalars) and backward(gradOutput, the array it reads, *scalars)."""

    def passes(a: Values) -> Passes:
        values = [a[name] for name in scalars]
        return {
            "forward": plain(forward, a["input"], *values),
            "input": plain(backward, a["gradOutput"], a[reads], *values),
        }

    return passes


def log_sigmoid(a: Values) -> Passes:
    x = a["input"]
    buffer = aten.log_sigmoid_forward(x)[1]
    return {
        "forward": plain(F.logsigmoid, x),
        "input": plain(aten.log_sigmoid_backward.default, a["gradOutput"], x, buffer),
    }


def elu(a: Values) -> Passes:
    backward = aten.elu_backward.default
    return {
        "forward": plain(nn.elu, a["input"], a["alpha"]),
        "input": plain(backward, a["gradOutput"], a["alpha"], 1, 1, True, a["output"]),
    }


def leaky_relu(a: Values) -> Passes:
    x, slope = a["input"], a["negval"]
    return {
        "forward": plain(nn.leaky_relu, x, slope),
        "input": plain(aten.leaky_relu_backward.default, a["gradOutput"], x, slope, False),
    }


def threshold(a: Values) -> Passes:
    x, limit = a["input"], a["threshold"]
    return {
        "forward": plain(torch.threshold, x, limit, a["val"]),
        "input": plain(aten.threshold_backward.default, a["gradOutput"], x, limit),
    }


def rrelu(a: Values) -> Passes:
    x, scalars = a["input"], (a["lower"], a["upper"], a["train"])
    backward = aten.rrelu_with_noise_backward.default
    return {
        "forward": plain(torch.rrelu, x, *scalars),
        "input": plain(backward, a["gradOutput"], x, a["noise"], *scalars, False),
    }


def prelu(a: Values) -> Passes:
    """One kernel gives the input's gradient and the terms of the weight's."""
    x, g = a["input"], a["gradOutput"]
    slopes = a["weight"].view(1, -1, *(1,) * (x.ndim - 2))
    backward = partial(aten._prelu_kernel_backward.default, g, x, slopes)
    others = [0, *range(2, x.ndim)]
    return {
        "forward": plain(torch.prelu, x, a["weight"]),
        "input": seen_as(lambda both: both[0], backward),
        "parameters": plain(lambda: backward()[1].sum(others)),
    }


def softmax(forward: Function, backward: Function, a: Values) -> Passes:
    x: Tensor = a["input"]
    return {
        "forward": plain(forward, x, 1),
        "input": plain(backward, a["gradOutput"], a["output"], 1, x.dtype),
    }


OPERATORS = {
    "Abs": paired(torch.abs, lambda g, x: x.sgn().mul_(g), "input"),
    "Square": paired(torch.square, lambda g, x: (x + x).mul_(g), "input"),
    "Sqrt": paired(torch.sqrt, lambda g, y: torch.div(g, twice := y + y, out=twice), "output"),
    "Sigmoid": paired(torch.sigmoid, aten.sigmoid_backward.default, "output"),
    "Tanh": paired(torch.tanh, aten.tanh_backward.default, "output"),
    "LogSigmoid": log_sigmoid,
    "SoftPlus": paired(F.softplus, aten.softplus_backward.default, "input", "beta", "threshold"),
    "ELU": elu,
    "LeakyReLU": leaky_relu,
    "Threshold": threshold,
    "HardTanh": paired(nn.hardtanh, aten.hardtanh_backward.default, "input", "min_val", "max_val"),
    "HardShrink": paired(torch.hardshrink, aten.hardshrink_backward.default, "input", "lambda_"),
    "SoftShrink": paired(F.softshrink, aten.softshrink_backward.default, "input", "lambda_"),
    "GatedLinear": paired(nn.glu, aten.glu_backward.default, "input", "dim"),
    "RReLU": rrelu,
    "PReLU": prelu,
    "SoftMax": partial(softmax, torch.softmax, torch._softmax_backward_data),
    "LogSoftMax": partial(softmax, torch.log_softmax, torch._log_softmax_backward_data),
}
