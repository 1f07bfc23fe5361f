"""The criteria, each averaged over its batch."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from thnn_cy._workloads.case import Array, Case

from . import Shape, case

ELEMENTS = [(32, 10), (256, 1000), (32, 3, 224, 224)]
SCORES = [(32, 10), (256, 1000), (2048, 10_000)]
PIXELS = [(2, 5, 8, 8), (4, 21, 64, 64), (4, 19, 256, 512)]


def probabilities(shape: Shape, rng: np.random.Generator) -> Array:
    return rng.uniform(0.001, 0.999, shape)


def signs(shape: Shape, rng: np.random.Generator) -> Array:
    return rng.choice([-1.0, 1.0], shape)


def classes(shape: Shape, rng: np.random.Generator) -> Array:
    return rng.integers(shape[1], size=(shape[0], *shape[2:]))


def labels(shape: Shape, rng: np.random.Generator) -> Array:
    """One to five different labels for each sample."""
    places = np.arange(shape[1])
    listed = (classes(shape, rng)[:, None] + places) % shape[1]
    return np.where(places <= rng.integers(5, size=(shape[0], 1)), listed, -1)


def pointwise(shape: Shape) -> Iterator[Case]:
    chances = partial(probabilities, shape)
    for name in ("Abs", "MSE", "SmoothL1"):
        yield case(f"{name}Criterion", shape, target=shape, unread=())
    for name in ("Margin", "SoftMargin"):
        yield case(f"{name}Criterion", shape, target=partial(signs, shape), unread=())
    yield case("BCECriterion", shape, input=chances, target=chances, unread=())
    yield case("DistKLDivCriterion", shape, target=chances)
    yield case("L1Cost", shape, unread=())


CASES = [
    *(each for shape in ELEMENTS for each in pointwise(shape)),
    *(case("ClassNLLCriterion", s, target=partial(classes, s)) for s in SCORES),
    *(case("SpatialClassNLLCriterion", s, target=partial(classes, s)) for s in PIXELS),
    *(case("MultiMarginCriterion", s, target=partial(classes, s), unread=()) for s in SCORES),
    *(
        case("MultiLabelMarginCriterion", s, target=partial(labels, s), unread=())
        for s in [(32, 10), (256, 100), (1024, 1000)]
    ),
]
