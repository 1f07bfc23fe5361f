"""Whole networks, described so that we and PyTorch can train them with the same weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Shape = tuple[int, ...]
NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


class Step(NamedTuple):
    """A layer. Sizes have a value for each spatial axis, in memory order.

    A "residual" step adds its `branches`. A "norm" has a `mean` and a `variance`.
    """

    kind: str
    weight: Any = None
    bias: Any = None
    kernel: Shape = ()
    stride: Shape = ()
    pad: Shape = ()
    mean: Any = None
    variance: Any = None
    branches: tuple[list["Step"], ...] = ()
    groups: int = 1


def noise(shape: Shape, deviation: float) -> Array:
    """Repeats one long draw, from a start that the shape sets."""
    values = np.roll(NOISE, math.prod(shape) % 9973)[: math.prod(shape)] * np.float32(deviation)
    return np.resize(values, shape)


def filters(kind: str, shape: Shape, planes: int, fan_in: int, **sizes: Any) -> Step:
    return Step(kind, noise(shape, math.sqrt(2 / fan_in)), noise((planes,), 0.1), **sizes)


def convolution(
    inputs: int, outputs: int, k: int, stride: int = 1, pad: int | None = None, axes: int = 2
) -> Step:
    sizes = {"kernel": k, "stride": stride, "pad": k // 2 if pad is None else pad}
    sizes_by_axis = {name: (size,) * axes for name, size in sizes.items()}
    shape = (outputs, inputs, *[k] * axes)
    return filters("convolution", shape, outputs, inputs * k**axes, **sizes_by_axis)


def depthwise(planes: int, stride: int) -> Step:
    return convolution(1, planes, 3, stride)._replace(groups=planes)


def doubling(inputs: int, outputs: int) -> Step:
    """A transposed 3x3 convolution with a stride of 2 and an adjustment of 1."""
    sizes = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}
    return filters("doubling", (inputs, outputs, 3, 3), outputs, inputs * 9, **sizes)


def local(planes: int, side: int, k: int, stride: int = 1) -> Step:
    """`side` is the output's."""
    weight = noise((side, side, planes, planes, k, k), math.sqrt(2 / planes) / k)
    return Step("local", weight, noise((planes, side, side), 0.1), (k, k), (stride, stride))


def linear(inputs: int, outputs: int) -> Step:
    return filters("linear", (outputs, inputs), outputs, inputs)


def norm(planes: int, kind: str = "norm") -> Step:
    spread = noise((4, planes), 0.1)
    return Step(kind, 1 + spread[0], spread[1], mean=spread[2], variance=1 + abs(spread[3]))


def pool(kernel: Shape, stride: Shape | None = None, pad: int = 0) -> Step:
    return Step("pool", kernel=kernel, stride=stride or kernel, pad=(pad,) * len(kernel))


RELU, RELU6, FLATTEN = Step("relu"), Step("relu6"), Step("flatten")


def vgg16() -> list[Step]:
    steps, planes = [], 3
    for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            steps += [convolution(planes, width, 3), RELU]
            planes = width
        steps.append(pool((2, 2)))
    head = [linear(25088, 4096), RELU, linear(4096, 4096), RELU, linear(4096, 1000)]
    return [*steps, FLATTEN, *head]


def resnet_stem() -> list[Step]:
    return [convolution(3, 64, 7, 2), norm(64), RELU, pool((3, 3), (2, 2), 1)]


def classifier(planes: int) -> list[Step]:
    return [Step("mean", kernel=(7, 7)), FLATTEN, linear(planes, 1000)]


def resnet18() -> list[Step]:
    steps, planes = resnet_stem(), 64
    for width in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = width // planes
        branch = [convolution(planes, width, 3, stride), norm(width), RELU]
        branch += [convolution(width, width, 3), norm(width)]
        shortcut = [convolution(planes, width, 1, stride), norm(width)] if stride > 1 else []
        steps += [Step("residual", branches=(branch, shortcut)), RELU]
        planes = width
    return steps + classifier(planes)


def resnet50() -> list[Step]:
    """The common variant, which has the stride in each block's 3x3 convolution."""
    steps, planes = resnet_stem(), 64
    for width, depth, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for stride in [first_stride] + [1] * (depth - 1):
            wide = 4 * width
            branch = [convolution(planes, width, 1), norm(width), RELU]
            branch += [convolution(width, width, 3, stride), norm(width), RELU]
            branch += [convolution(width, wide, 1), norm(wide)]
            shortcut = [convolution(planes, wide, 1, stride), norm(wide)] if planes != wide else []
            steps += [Step("residual", branches=(branch, shortcut)), RELU]
            planes = wide
    return steps + classifier(planes)


def mobilenet_v2() -> list[Step]:
    def unit(layer: Step) -> list[Step]:
        return [layer, norm(len(layer.bias)), RELU6]

    steps, planes = unit(convolution(3, 32, 3, 2)), 16
    steps += [*unit(depthwise(32, 1)), convolution(32, planes, 1), norm(planes)]
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            block = unit(convolution(planes, 6 * planes, 1)) + unit(depthwise(6 * planes, stride))
            block += [convolution(6 * planes, width, 1), norm(width)]
            steps += [Step("residual", branches=(block, []))] if planes == width else block
            planes = width
    return steps + unit(convolution(planes, 1280, 1)) + classifier(1280)


def trained_resnet18() -> list[Step]:
    """With the weights of timm/resnet18.a1_in1k (Wightman and others, Apache-2.0)."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    saved = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def filled(steps: list[Step], *names: str) -> list[Step]:
        remaining, result = iter(names), []
        for step in steps:
            if step.weight is not None:
                name = next(remaining)
                step = step._replace(
                    weight=saved[f"{name}.weight"],
                    bias=saved.get(f"{name}.bias", 0 * step.bias),
                    mean=saved.get(f"{name}.running_mean"),
                    variance=saved.get(f"{name}.running_var"),
                )
            result.append(step)
        return result

    steps = filled(resnet18(), "conv1", "bn1", "fc")
    for block, at in enumerate(i for i, step in enumerate(steps) if step.branches):
        prefix, (branch, shortcut) = f"layer{block // 2 + 1}.{block % 2}.", steps[at].branches
        branch = filled(branch, *(prefix + name for name in ("conv1", "bn1", "conv2", "bn2")))
        shortcut = filled(shortcut, f"{prefix}downsample.0", f"{prefix}downsample.1")
        steps[at] = steps[at]._replace(branches=(branch, shortcut))
    return steps


def style() -> list[Step]:
    """Johnson's style-transfer network, with instance normalisation."""

    def unit(layer: Step) -> list[Step]:
        return [layer, norm(len(layer.bias), "instance"), RELU]

    steps = [Step("reflect", pad=(4, 4)), *unit(convolution(3, 32, 9, pad=0))]
    steps += unit(convolution(32, 64, 3, 2)) + unit(convolution(64, 128, 3, 2))
    for _ in range(5):
        branch = unit(convolution(128, 128, 3)) + unit(convolution(128, 128, 3))[:-1]
        steps.append(Step("residual", branches=(branch, [])))
    steps += unit(doubling(128, 64)) + unit(doubling(64, 32))
    return [*steps, convolution(32, 3, 9), Step("tanh")]


def deepface() -> list[Step]:
    steps = [convolution(3, 32, 11, pad=0), RELU, pool((3, 3), (2, 2), 1)]
    steps += [convolution(32, 16, 9, pad=0), RELU, local(16, 55, 9), RELU]
    steps += [local(16, 25, 7, 2), RELU, local(16, 21, 5), RELU]
    return [*steps, FLATTEN, linear(7056, 4096), RELU, linear(4096, 4030)]


def c3d() -> list[Step]:
    steps, planes = [], 3
    for width in 32, 64, 128, 256:
        steps += [convolution(planes, width, 3, axes=3), RELU, pool((1 + (planes > 3), 2, 2))]
        planes = width
    return [*steps, FLATTEN, linear(8192, 1024), RELU, linear(1024, 101)]


# How to build each network, and the shape of one sample.
NETWORKS: dict[str, tuple[Callable[[], list[Step]], Shape]] = {
    "VGG-16": (vgg16, (3, 224, 224)),
    "ResNet-18": (resnet18, (3, 224, 224)),
    "style": (style, (3, 256, 256)),
    "DeepFace": (deepface, (3, 152, 152)),
    "C3D": (c3d, (3, 16, 64, 64)),
    "MobileNetV2": (mobilenet_v2, (3, 224, 224)),
    "ResNet-50": (resnet50, (3, 224, 224)),
}
# These are mostly 1x1 and depthwise convolutions. The others, called dense, have larger kernels.
LIGHT = ("MobileNetV2", "ResNet-50")
