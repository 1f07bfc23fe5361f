"""Finds the storages behind a set of arrays, so that those which overlap stay shared."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from .values import Storage


class Placed(NamedTuple):
    """Where an array lies, in elements. With no storage, it is written as a contiguous copy."""

    storage: Storage | None
    strides: list[int]
    offset: int


def overlapping(arrays: Iterable[NDArray[Any]]) -> Iterator[tuple[list[NDArray[Any]], int]]:
    """Groups arrays of one dtype whose spans overlap: each group by address, and its bytes."""
    group: list[NDArray[Any]] = []
    start = end = 0
    for array in sorted(arrays, key=lambda array: (array.dtype.str, byte_bounds(array))):
        low, high = byte_bounds(array)
        if group and (low >= end or array.dtype != group[0].dtype):
            yield group, end - start
            group = []
        if not group:
            start, end = low, high
        group.append(array)
        end = max(end, high)
    if group:
        yield group, end - start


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
    for group, span in overlapping(filter(is_expressible, arrays)):
        first, item = group[0], group[0].itemsize
        if len(group) == 1 and first.nbytes <= span:
            continue
        start = byte_bounds(first)[0]
        whole = [a for a in group if isinstance(a, Storage) and a.flags.c_contiguous]
        whole = [a for a in whole if a.nbytes == span]
        storage = whole[0] if whole else as_strided(first, [span // item], [item]).view(Storage)
        for array in group:
            offset = (byte_bounds(array)[0] - start) // item
            places[id(array)] = Placed(storage, [step // item for step in array.strides], offset)
    return places
