"""PyTorch on the networks of `networks.py`, in both layouts. An operator is a network's name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..networks import NETWORKS, Step, trained_resnet18
from . import Contender, Values
from .pytorch import LAYOUTS, as_is, laid_out, start, stored

Layer = Callable[[Tensor], Tensor]


def local(step: Step, w: Tensor, bias: Tensor, training: bool, last: bool, x: Tensor) -> Tensor:
    """F.unfold has the faster gradient, and Tensor.unfold the faster forward pass."""
    (k, _), (stride, _) = step.kernel, step.stride
    if training:
        patches = F.unfold(x, k, stride=stride).permute(2, 0, 1)
    else:
        windows = x.unfold(2, k, stride).unfold(3, k, stride)
        patches = windows.permute((2, 3, 0, 4, 5, 1) if last else (2, 3, 0, 1, 4, 5))
    y = torch.bmm(patches.reshape(len(w), len(x), -1), w)
    return y.permute(1, 2, 0).unflatten(2, bias.shape[1:]) + bias


def tensor(array: Any) -> Any:
    return None if array is None else torch.tensor(array)


def layer(step: Step, training: bool, last: bool, parameters: list[Tensor]) -> Layer:
    w, b, mean, variance = map(tensor, (step.weight, step.bias, step.mean, step.variance))
    if step.kind == "local":
        w = w.permute(0, 1, 2, 4, 5, 3) if last and not training else w
        w = w.flatten(3).flatten(0, 1).transpose(1, 2)
        w = stored(w, (0, 1, 2))
    elif step.kind in ("convolution", "doubling"):
        w = laid_out(w, last)
    if w is not None and training:
        parameters += [w.requires_grad_(), b.requires_grad_()]
    axes = len(step.kernel)
    branches = [chain(branch, training, last, parameters) for branch in step.branches]
    layers: dict[str, Layer] = {
        "convolution": lambda x: getattr(F, f"conv{axes}d")(
            x, w, b, step.stride, step.pad, groups=step.groups
        ),
        "doubling": lambda x: F.conv_transpose2d(x, w, b, step.stride, step.pad, 1),
        "local": partial(local, step, w, b, training, last),
        "linear": lambda x: F.linear(x, w, b),
        "norm": lambda x: F.batch_norm(x, mean, variance, w, b, training),
        "instance": lambda x: F.instance_norm(x, weight=w, bias=b),
        "pool": lambda x: getattr(F, f"max_pool{axes}d")(x, step.kernel, step.stride, step.pad),
        "mean": lambda x: F.adaptive_avg_pool2d(x, 1),
        "reflect": lambda x: F.pad(x, step.pad * 2, "reflect"),
        "relu": torch.relu_,
        "relu6": partial(F.relu6, inplace=True),
        "tanh": torch.tanh,
        "flatten": lambda x: x.flatten(1),
        "residual": lambda x: branches[0](x).add_(branches[1](x)),
    }
    return layers[step.kind]


def chain(steps: list[Step], training: bool, last: bool, parameters: list[Tensor]) -> Layer:
    layers = [layer(step, training, last, parameters) for step in steps]

    def run(x: Tensor) -> Tensor:
        for each in layers:
            x = each(x)
        return x

    return run


def training_step(steps: list[Step], a: Values, last: bool) -> Contender:
    parameters: list[Tensor] = []
    net, x = chain(steps, True, last, parameters), laid_out(a["input"], last)
    optimiser = torch.optim.SGD(parameters, a["rate"])

    def step() -> Any:
        with torch.enable_grad():
            optimiser.zero_grad()
            y = net(x)
            F.mse_loss(y, torch.zeros_like(y)).backward()
            optimiser.step()
        return y.detach()

    return Contender(step, as_is)


def contenders(operator: str, pass_: str, values: Values, threads: int) -> dict[str, Contender]:
    a = start(values, threads)
    steps = trained_resnet18() if operator == "trained ResNet-18" else NETWORKS[operator][0]()
    if pass_ == "training":
        return {name: training_step(steps, a, last) for name, last in LAYOUTS.items()}
    return {
        name: Contender(partial(chain(steps, False, last, []), laid_out(a["input"], last)), as_is)
        for name, last in LAYOUTS.items()
    }
