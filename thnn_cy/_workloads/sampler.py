"""The grid sampler. Each kind of grid maps the pixels' own (x, y), from -1 to 1, to its points."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .case import Array, Case, Family, Shape, describe
from .convolution import random_images

Warp = Callable[[Generator, Array, Array], tuple[Array, Array]]


def rotated(rng: Generator, x: Array, y: Array) -> tuple[Array, Array]:
    angle = rng.uniform(-math.pi / 4, math.pi / 4, (len(x), 1, 1))
    return x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)


def flow(rng: Generator, x: Array, y: Array) -> tuple[Array, Array]:
    """Smooth motion of a few pixels, with half a pixel of jitter."""

    def pixels() -> Array:
        phase = rng.uniform(0, 2 * math.pi, (2, len(x), 1, 1))
        smooth = 4 * np.sin(5 * x[:, :1] + phase[0]) * np.cos(4 * y[:, :, :1] + phase[1])
        return np.asarray(smooth + rng.uniform(-0.5, 0.5, x.shape))

    return x + pixels() * 2 / x.shape[2], y + pixels() * 2 / x.shape[1]


def scattered(rng: Generator, x: Array, y: Array) -> tuple[Array, Array]:
    return rng.uniform(-1, 1, x.shape), rng.uniform(-1, 1, y.shape)


def off_the_kinks(coordinate: Array, size: int) -> Array:
    """The grid's gradient jumps at whole pixels, where rounding would decide what comes out."""
    pixel = (coordinate + 1) * ((size - 1) / 2)
    whole = np.floor(pixel)
    return np.asarray((whole + np.clip(pixel - whole, 0.01, 0.99)) * (2 / (size - 1)) - 1)


def sampler(input: Shape, warp: Warp) -> Case:
    batch, _, height, width = input

    def grid(rng: Generator) -> Array:
        x = np.broadcast_to(np.linspace(-1, 1, width), (batch, height, width))
        y = np.broadcast_to(np.linspace(-1, 1, height)[:, None], x.shape)
        x, y = warp(rng, x, y)
        return np.stack([off_the_kinks(x, width), off_the_kinks(y, height)], -1, dtype=np.float32)

    return Case(
        "SpatialGridSamplerBilinear",
        f"{describe(input)} {warp.__name__}",
        {"input": input, "grid": grid},
        input,
        flops=8 * math.prod(input),
        passes=("forward", "input"),
        unread=(),
    )


def random_sampler(rng: Generator) -> Case:
    input = random_images(rng, 128, 3 if rng.random() < 0.35 else 256, 1080)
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
