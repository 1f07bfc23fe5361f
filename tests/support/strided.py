"""Random strided views, as arrays and as values of a graph."""

import numpy as np

from support.checks import guarded

GAP = 77
LENGTHS = (1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 21, 40, 70, 300, 1100, 5000)


def random_shape(rng, most=20_000):
    shape = []
    for _ in range(rng.integers(6)):
        shape.append(int(rng.choice([n for n in LENGTHS if n * np.prod(shape) <= most])))
    return tuple(rng.permutation(shape).tolist()) if shape else ()


def random_view(rng, shape, dtype, broadcasts=False):
    """A view in any order, with gaps, steps and reversals at times, and the array that it is of."""
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else np.arange(len(shape))
    own = [1 if broadcasts and rng.random() < 0.2 else n for n in shape]
    steps = rng.choice([1, 2, -1, 3], len(shape), p=[0.82, 0.08, 0.06, 0.04])
    gaps = rng.choice([0, 1, 5], len(shape), p=[0.8, 0.1, 0.1])
    lengths = (np.array(own, int) - 1) * abs(steps) + 1 + gaps
    whole = guarded(np.full(lengths[order], GAP), dtype)
    view = whole.transpose(np.argsort(order))[(*(slice(gap, None) for gap in gaps), ...)]
    return view[(*(slice(None, None, step) for step in steps), ...)], whole
