"""Convolutions and locally connected layers."""

import math
from functools import partial

from numpy.random import Generator

from .case import PASSES, Case, Family, Shape, between, describe, one_of, per_axis, positions


def convolution(
    input: Shape, planes: int, kernel: int, stride: int = 1, pad: int = 0, dtype: str = "float32"
) -> Case:
    output = (input[0], planes, *(positions(n, kernel, stride, pad) for n in input[2:]))
    weight = (planes, input[1], *(kernel for _ in input[2:]))
    volumes = len(input) == 5
    if volumes:
        window = per_axis("TWH", k=kernel, d=stride, p=pad)
    else:
        window = per_axis("WH", k=kernel, d=stride, pad=pad)
    return Case(
        "VolumetricConvolutionMM" if volumes else "SpatialConvolutionMM",
        describe(input, o=planes, k=kernel, s=stride, p=pad),
        {"input": input, "weight": weight, "bias": (planes,)} | window,
        output,
        flops=2 * math.prod(output) * math.prod(weight[1:]),
        # A single image stands for inference, but volumes are often trained on one at a time.
        passes=PASSES if input[0] > 1 or volumes else ("forward",),
        dtype=dtype,
    )


def local(input: Shape, planes: int, kernel: int, stride: int = 1, pad: int = 0) -> Case:
    """`input` is (N, C, *size). A sequence is then laid out as frames of features."""
    shared, axes = convolution(input, planes, kernel, stride, pad), len(input) - 2
    output, weight = shared.output, shared.output[2:] + shared.arguments["weight"]
    if axes == 1:
        input, output = ((n, length, features) for n, features, length in (input, output))
    arguments = {"input": input, "weight": weight, "bias": output[1:]}
    window = per_axis("THW"[-axes:], k=kernel, d=stride, pad=pad)
    operator = ["Temporal", "Spatial", "Volumetric"][axes - 1] + "ConvolutionLocal"
    return Case(operator, shared.label, arguments | window, output, shared.flops)


def random_planes(rng: Generator, most: int) -> int:
    """Now and then an image's 1 or 3 planes or a power of two, otherwise any number."""
    kind = rng.random()
    if kind < 0.15 or most <= 3:
        return one_of(rng, 1, 3, 3)
    planes = between(rng, 8, most)
    return 1 << int(math.log2(planes)) if kind < 0.35 else planes


def random_images(rng: Generator, batch: int, planes: int, side: int) -> Shape:
    """A batch of images, given the most that each size may be."""
    height = between(rng, 6, side)
    width = max(6, round(height * rng.uniform(0.7, 1.5)))
    return between(rng, 1, batch), random_planes(rng, planes), height, width


def random_layer(rng: Generator, windows: list[tuple[int, int]], dtype: str = "float32") -> Case:
    """A convolution whose (kernel, stride) is one of `windows`."""
    kernel, stride = windows[rng.integers(len(windows))]
    input = random_images(rng, 64, 3 if kernel > 7 else 1024 if kernel == 1 else 512, 256)
    usual = min(max(input[1], 24) * rng.uniform(0.5, 2.5), 1024)
    planes = round(usual) if rng.random() < 0.6 else random_planes(rng, 512)
    pad = kernel // 2 if rng.random() < 0.75 else 0
    return convolution(input, planes, kernel, stride, pad, dtype)


def random_volumes(rng: Generator) -> Case:
    batch, sources, height, width = random_images(rng, 4, 256, 96)
    input = batch, sources, between(rng, 4, 64), height, width
    planes = round(max(sources, 16) * rng.uniform(0.5, 2))
    return convolution(input, planes, 3, pad=one_of(rng, 1, 1, 1, 0))


def random_local(rng: Generator) -> Case:
    kernel = one_of(rng, 3, 3, 5, 5, 7, 9)
    input = random_images(rng, 128, 96, 64)
    return local(input, between(rng, 4, 96), kernel, one_of(rng, 1, 1, 2), one_of(rng, 0, 0, 1))


def random_local_sequence(rng: Generator) -> Case:
    """As in genomics: long, with few channels."""
    kernel = one_of(rng, 3, 5, 7, 9, 11, 16, 25)
    input = between(rng, 1, 128), one_of(rng, 1, 2, 3, 4, 4, 4, 8, 16), between(rng, 2000, 100_000)
    return local(input, between(rng, 1, 32), kernel, one_of(rng, 1, 1, 2, kernel))


def random_local_volume(rng: Generator) -> Case:
    side = between(rng, 6, 40)
    size = (max(5, round(side * rng.uniform(0.7, 1.4))) for _ in range(3))
    input = between(rng, 1, 32), random_planes(rng, 32), *size
    window = one_of(rng, 3, 3, 3, 5), one_of(rng, 1, 1, 2), one_of(rng, 0, 0, 1)
    return local(input, between(rng, 2, 32), *window)


OTHER_WINDOWS = [(1, 1), (1, 1), (1, 2), (3, 2), (3, 2), (4, 2), (5, 1), (5, 1), (5, 2), (7, 1)]
OTHER_WINDOWS += [(7, 2), (9, 1), (11, 4)]

CONVOLUTION_3X3 = Family(
    "conv3x3",
    "Convolution 3x3",
    cases=[
        convolution((1, 64, 224, 224), 64, 3, pad=1),
        convolution((1, 256, 56, 56), 256, 3, pad=1),
        convolution((1, 512, 14, 14), 512, 3, pad=1),
        convolution((16, 64, 56, 56), 64, 3, pad=1),
        convolution((16, 256, 14, 14), 256, 3, pad=1),
        convolution((64, 32, 32, 32), 32, 3, pad=1),
    ],
    random=partial(random_layer, windows=[(3, 1)]),
)
OTHER_CONVOLUTION = Family(
    "conv",
    "Other convolution",
    cases=[
        convolution((8, 3, 224, 224), 64, 7, stride=2, pad=3),
        convolution((8, 3, 224, 224), 64, 11, stride=4, pad=2),
        convolution((16, 64, 27, 27), 192, 5, pad=2),
        convolution((16, 256, 56, 56), 64, 1),
        convolution((16, 128, 28, 28), 256, 3, stride=2, pad=1),
        convolution((1, 1024, 14, 14), 256, 1),
        convolution((64, 1, 28, 28), 20, 5),
    ],
    random=partial(random_layer, windows=OTHER_WINDOWS),
)
VOLUME_CONVOLUTION = Family(
    "conv3d",
    "Convolution 3x3x3",
    cases=[
        convolution((1, 16, 64, 64, 64), 16, 3, pad=1),
        convolution((2, 32, 32, 32, 32), 32, 3, pad=1),
        convolution((1, 64, 16, 28, 28), 128, 3, pad=1),
        convolution((2, 256, 8, 8, 8), 256, 3, pad=1),
    ],
    random=random_volumes,
)
DOUBLE_CONVOLUTION = Family(
    "conv64",
    "Convolution in float64",
    cases=[
        convolution((1, 128, 56, 56), 128, 3, pad=1, dtype="float64"),
        convolution((8, 64, 28, 28), 64, 3, pad=1, dtype="float64"),
        convolution((8, 3, 112, 112), 64, 7, stride=2, pad=3, dtype="float64"),
    ],
    random=partial(random_layer, windows=[(3, 1)] * 4 + [(3, 2), (5, 1), (7, 2)], dtype="float64"),
)
LOCAL = Family(
    "local",
    "Locally connected",
    cases=[
        local((1, 16, 63, 63), 16, 9),
        local((32, 16, 55, 55), 16, 7, stride=2),
        local((32, 16, 25, 25), 16, 5),
        local((128, 64, 6, 6), 64, 3, pad=1),
    ],
    random=random_local,
)
LOCAL_SEQUENCES = Family(
    "local1d",
    "Locally connected, 1-D",
    cases=[
        local((1, 4, 50_000), 8, 9),
        local((32, 4, 20_000), 8, 9),
        local((64, 1, 60_000), 4, 10, stride=10),
    ],
    random=random_local_sequence,
)
LOCAL_VOLUMES = Family(
    "local3d",
    "Locally connected, 3-D",
    cases=[
        local((1, 8, 20, 20, 20), 8, 3),
        local((4, 1, 32, 40, 32), 8, 5, stride=2),
        local((16, 8, 12, 12, 12), 16, 3, pad=1),
    ],
    random=random_local_volume,
)
