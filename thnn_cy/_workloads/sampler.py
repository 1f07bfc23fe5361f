"""The grid sampler. Each kind of grid maps the pixels' own (x, y[, z]), from -1 to 1, to points."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .case import Array, Case, Family, Shape, between, describe
from .convolution import random_images, random_planes

Warp = Callable[[Generator, list[Array]], list[Array]]


def per_sample(rng: Generator, low: float, high: float, like: Array) -> Array:
    return rng.uniform(low, high, (len(like),) + (1,) * (like.ndim - 1))


def rotated(rng: Generator, axes: list[Array]) -> list[Array]:
    """By up to 45 degrees in all, in the plane of each two neighbouring axes."""
    axes, most = list(axes), math.pi / 4 / (len(axes) - 1)
    for i in range(len(axes) - 1):
        angle, (x, y) = per_sample(rng, -most, most, axes[0]), axes[i : i + 2]
        axes[i : i + 2] = (
            x * np.cos(angle) - y * np.sin(angle),
            x * np.sin(angle) + y * np.cos(angle),
        )
    return axes


def flow(rng: Generator, axes: list[Array]) -> list[Array]:
    """Smooth motion of a few pixels, with half a pixel of jitter."""
    x, y = axes[0][..., :1, :], axes[-1][..., :1]

    def pixels() -> Array:
        phases = [per_sample(rng, 0, 2 * math.pi, x) for _ in range(2)]
        smooth = 4 * np.sin(5 * x + phases[0]) * np.cos(4 * y + phases[1])
        return np.asarray(smooth + rng.uniform(-0.5, 0.5, axes[0].shape))

    return [axis + pixels() * 2 / axis.shape[-1 - i] for i, axis in enumerate(axes)]


def scattered(rng: Generator, axes: list[Array]) -> list[Array]:
    return [rng.uniform(-1, 1, axis.shape) for axis in axes]


def off_the_kinks(coordinate: Array, size: int) -> Array:
    """The grid's gradient jumps at whole pixels, where rounding would decide what comes out."""
    pixel = (coordinate + 1) * ((size - 1) / 2)
    whole = np.floor(pixel)
    return np.asarray((whole + np.clip(pixel - whole, 0.01, 0.99)) * (2 / (size - 1)) - 1)


def sampler(input: Shape, warp: Warp) -> Case:
    batch, _, *size = input

    def grid(rng: Generator) -> Array:
        own = np.meshgrid(*(np.linspace(-1, 1, n) for n in size), indexing="ij", sparse=True)
        axes = warp(rng, [np.broadcast_to(axis, (batch, *size)) for axis in own[::-1]])
        return np.stack(list(map(off_the_kinks, axes, size[::-1])), -1, dtype=np.float32)

    return Case(
        "SpatialGridSamplerBilinear" if len(size) == 2 else "VolumetricGridSamplerBilinear",
        f"{describe(input)} {warp.__name__}",
        {"input": input, "grid": grid},
        input,
        flops=2 * 2 ** len(size) * math.prod(input),
        passes=("forward", "input"),
        unread=(),
    )


def random_sampler(rng: Generator) -> Case:
    input = random_images(rng, 128, 3 if rng.random() < 0.35 else 256, 1080)
    return sampler(input, (rotated, flow, scattered)[rng.integers(3)])


def random_volume_sampler(rng: Generator) -> Case:
    side = between(rng, 8, 160)
    size = [max(6, round(side * rng.uniform(0.6, 1.4))) for _ in range(3)]
    input = between(rng, 1, 8), random_planes(rng, 3 if rng.random() < 0.5 else 64), *size
    return sampler(input, (rotated, flow, scattered)[rng.integers(3)])


SAMPLER = Family(
    "sampler",
    "Grid sampler",
    cases=[
        sampler((32, 3, 224, 224), rotated),
        sampler((1, 3, 1080, 1920), flow),
        sampler((4, 64, 96, 128), flow),
        sampler((8, 32, 64, 64), scattered),
        sampler((128, 1, 28, 28), rotated),
    ],
    random=random_sampler,
)

VOLUME_SAMPLER = Family(
    "sampler3d",
    "Grid sampler, 3-D",
    cases=[
        sampler((1, 1, 160, 192, 160), flow),
        sampler((2, 3, 80, 96, 80), flow),
        sampler((4, 1, 96, 96, 96), rotated),
        sampler((2, 32, 16, 64, 64), rotated),
        sampler((4, 16, 32, 32, 32), scattered),
    ],
    random=random_volume_sampler,
)
