"""The one random stream behind initial weights, dropout and the other random layers."""

import os

import numpy as np

from ._values import Array

generator = np.random.default_rng()

# A fork waits for any draw under way, or the child would inherit a lock that nobody releases.
lock = generator.bit_generator.lock
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def manualSeed(seed: int) -> None:
    """Makes initial weights and random layers repeatable."""
    generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def fill_uniform(array: Array, low: float, high: float) -> None:
    draws = generator.random(array.shape, array.dtype.type)
    draws *= high - low
    np.add(draws, low, out=array)
