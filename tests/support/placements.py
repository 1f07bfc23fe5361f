"""Checks an operator on values that lie in any order, and in concatenations."""

import numpy as np

from support.graphs import check
from thnn_cy.graph.operators.rearranging import Concatenate, Slice, Transpose
from thnn_cy.graph.views import channels_last, planar

CHANNELS = [1, 2, 3, 8, 16, 21, 37, 64, 70]


def draw_images(rng, dtype, axes=None, longest=(5, 9, 20)):
    axes = axes or int(rng.integers(1, 4))
    shape = rng.integers(1, 4), rng.choice(CHANNELS), *rng.integers(1, longest[-axes:])
    return rng.standard_normal(shape).astype(dtype)


def draw_order(rng, ndim):
    """Mostly one of the two usual orders."""
    return [planar(ndim), channels_last(ndim), channels_last(ndim), tuple(rng.permutation(ndim))][
        rng.integers(4)
    ]


def spoiled(rng, x, values=(np.nan, np.inf, -np.inf)):
    """Every other time, a few elements are not finite."""
    for _ in range(rng.choice([0, 3])):
        x.flat[rng.integers(x.size)] = rng.choice(values)
    return x


def check_placed(build, *arrays, order, gaps=False, **options):
    """`build` gets values that lie in this order, and each step's Timing is returned.

    With `gaps` they are some of the channels of larger arrays, and the result is written beside
    that of a second call.
    """
    order = tuple(map(int, order))
    back = tuple(map(int, np.argsort(order)))
    gaps = gaps and len(order) > 1

    def stored(x):
        if gaps:
            x = np.pad(x, [(0, 0), (1, 2), *[(0, 0)] * (x.ndim - 2)], constant_values=77)
        return x.transpose(order)

    def whole(*inputs):
        values = [Transpose(back)(x) for x in inputs]
        if gaps:
            values = [Slice(1, range(1, x.shape[1] - 2))(x) for x in values]
        y = Concatenate(1)(build(*values), build(*values)) if gaps else build(*values)
        return Transpose(order)(y)

    return check(whole, *map(stored, arrays), passes=(), **options)


def algorithms(timings):
    return [timing.algorithm for timing in timings]
