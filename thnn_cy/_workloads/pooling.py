"""Max pooling and subsampling."""

import math

from numpy.random import Generator

from .case import Case, Family, Shape, between, describe, one_of, per_axis, positions
from .convolution import random_images


def max_pooling(input: Shape, kernel: int, stride: int, pad: int = 0, dilation: int = 1) -> Case:
    output = (*input[:2], *(positions(n, kernel, stride, pad, dilation) for n in input[2:]))
    return Case(
        "VolumetricDilatedMaxPooling",
        describe(input, k=kernel, s=stride, p=pad, d=dilation if dilation > 1 else 0),
        {"input": input} | per_axis("TWH", k=kernel, d=stride, p=pad, dilation=dilation),
        output,
        flops=math.prod(output) * kernel**3,
        passes=("forward", "input"),
    )


def random_max_pooling(rng: Generator) -> Case:
    batch, planes, height, width = random_images(rng, 16, 512, 128)
    kernel = one_of(rng, 2, 2, 3, 3, 3, 4, 5)
    return max_pooling(
        (batch, planes, between(rng, 4, 64), height, width),
        kernel,
        stride=one_of(rng, 1, 2, 2, kernel),
        pad=one_of(rng, 0, (kernel - 1) // 2),
        dilation=one_of(rng, 1, 1, 1, 2),
    )


def subsampling(input: Shape, kernel: int, stride: int) -> Case:
    output = (*input[:-2], positions(input[-2], kernel, stride), input[-1])
    return Case(
        "TemporalSubSampling",
        describe(input, k=kernel, s=stride),
        {"input": input, "weight": input[-1:], "bias": input[-1:], "kW": kernel, "dW": stride},
        output,
        flops=math.prod(output) * (kernel + 1),
    )


def random_subsampling(rng: Generator) -> Case:
    batch = (between(rng, 2, 64),) if rng.random() < 0.3 else ()
    kernel = between(rng, 2, 24)
    input = (*batch, between(rng, 50, 300_000), between(rng, 1, 1024))
    return subsampling(input, kernel, one_of(rng, 1, 2, kernel // 2, kernel))


MAX_POOLING = Family(
    "pool",
    "3-D max pooling",
    cases=[
        max_pooling((2, 64, 16, 56, 56), 2, stride=2),
        max_pooling((2, 64, 16, 56, 56), 3, stride=2, pad=1),
        max_pooling((1, 192, 8, 28, 28), 3, stride=1, pad=1),
        max_pooling((1, 1, 128, 128, 128), 3, stride=1, pad=1, dilation=2),
        max_pooling((1, 1, 128, 128, 128), 3, stride=3, pad=1, dilation=2),
    ],
    random=random_max_pooling,
)
SUBSAMPLING = Family(
    "temporal",
    "Temporal subsampling",
    cases=[
        subsampling((16000, 256), 4, stride=2),
        subsampling((200000, 16), 8, stride=8),
        subsampling((2000, 1024), 16, stride=1),
        subsampling((100, 64), 3, stride=1),
    ],
    random=random_subsampling,
)
