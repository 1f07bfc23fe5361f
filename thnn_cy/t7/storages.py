"""Finds the storages behind a set of arrays, so that those which overlap stay shared."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ..nn._storage import overlapping
from .values import Storage


class Placed(NamedTuple):
    """Where an array lies, in elements. With no storage, it is written as a contiguous copy."""

    storage: Storage | None
    strides: list[int]
    offset: int


def groups(arrays: list[NDArray[Any]]) -> Iterator[list[NDArray[Any]]]:
    """Arrays of one dtype whose spans overlap, each group in order of address."""
    for dtype in {array.dtype for array in arrays}:
        typed = [array for array in arrays if array.dtype == dtype]
        for positions in overlapping(typed):
            yield sorted((typed[i] for i in positions), key=byte_bounds)


def is_expressible(array: NDArray[Any]) -> bool:
    """Whether Torch7 has a view like this one. It has no negative or fractional strides."""
    steps = (*array.strides, byte_bounds(array)[0])
    return array.size > 0 and all(step >= 0 and step % array.itemsize == 0 for step in steps)


def place(arrays: list[NDArray[Any]]) -> dict[int, Placed]:
    """The place of each array, by its id."""
    places = {}
    for array in arrays:
        strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
        places[id(array)] = Placed(None, strides, 0)
    for group in groups(list(filter(is_expressible, arrays))):
        first, item = group[0], group[0].itemsize
        start = byte_bounds(first)[0]
        span = max(byte_bounds(array)[1] for array in group) - start
        if len(group) == 1 and first.nbytes <= span:
            continue
        whole = [a for a in group if isinstance(a, Storage) and a.flags.c_contiguous]
        whole = [a for a in whole if a.nbytes == span]
        storage = whole[0] if whole else as_strided(first, [span // item], [item]).view(Storage)
        for array in group:
            offset = (byte_bounds(array)[0] - start) // item
            places[id(array)] = Placed(storage, [step // item for step in array.strides], offset)
    return places
