"""The one random stream behind initial weights, dropout and the other random layers."""

import numpy as np

from ._values import Array

generator = np.random.default_rng()


def manualSeed(seed: int) -> None:
    """Makes initial weights and random layers repeatable."""
    generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def fill_uniform(array: Array, low: float, high: float) -> None:
    draws = generator.random(array.shape, array.dtype.type)
    draws *= high - low
    np.add(draws, low, out=array)
