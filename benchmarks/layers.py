"""Builds the networks of `networks` from our layers."""

from collections.abc import Callable
from typing import Any

from thnn_cy import nn

from .networks import Step


def layer(step: Step) -> nn.Module:
    """Layers take time, width and height, in that order. These networks' windows are square."""
    shape: Any = () if step.weight is None else step.weight.shape
    window: Any = [*step.kernel, *step.stride, *step.pad]
    planar = len(step.kernel) == 2
    convolution = nn.SpatialConvolution if planar else nn.VolumetricConvolution
    pooling = nn.SpatialMaxPooling if planar else nn.VolumetricMaxPooling
    makers: dict[str, Callable[[], Any]] = {
        "convolution": lambda: convolution(
            shape[1] * step.groups, shape[0], *window, groups=step.groups
        ),
        "doubling": lambda: nn.SpatialFullConvolution(*shape[:2], *[*window, 1, 1]),
        "local": lambda: nn.SpatialConvolutionLocal(
            shape[3], shape[2], *[(shape[0] - 1) * step.stride[0] + shape[4]] * 2, *window
        ),
        "linear": lambda: nn.Linear(shape[1], shape[0]),
        "norm": lambda: nn.SpatialBatchNormalization(*shape),
        "instance": lambda: nn.InstanceNormalization(*shape),
        "pool": lambda: pooling(*window),
        "mean": lambda: nn.SpatialAveragePooling(*step.kernel),
        "reflect": lambda: nn.SpatialReflectionPadding(*step.pad * 2),
        "relu": lambda: nn.ReLU(True),
        "relu6": lambda: nn.ReLU6(True),
        "tanh": nn.Tanh,
        "flatten": lambda: nn.Reshape(-1, True),
        "residual": lambda: nn.Sequential(
            nn.ConcatTable(*(network(b) if b else nn.Identity() for b in step.branches)),
            nn.CAddTable(True),
        ),
    }
    made: nn.Module = makers[step.kind]()
    if step.weight is not None:
        made.weight[...] = step.weight.reshape(made.weight.shape)
        made.bias[...] = step.bias
    if isinstance(made, nn.BatchNormalization):
        made.running_mean[...], made.running_var[...] = step.mean, step.variance
    return made


def network(steps: list[Step]) -> nn.Module:
    return nn.Sequential(*map(layer, steps))
