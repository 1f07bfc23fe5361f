"""Weights that are held only once: as they were given, or else as an engine has packed them.

Most packings only rearrange a weight. The given array can then be freed, and restored on the rare
occasions that need it again, such as a pickle or an input shape that takes another algorithm.
"""

import contextlib
import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._core.scratch import trim_heap
from .views import Array, Shape, View, new_view, planar

SMALLEST_PACKABLE = 1 << 13  # A second copy of fewer elements is not worth avoiding.


def seen_through(view: View, array: Array) -> Array:
    return as_strided(array, view.shape, [step * array.itemsize for step in view.strides])


class Packing(NamedTuple):
    """The panels of what a view of a storage shows. `rely_on` describes them."""

    view: View
    panels: Array
    taps: list[int] | None
    repeated: slice

    def filters(self) -> Array:
        """The view's elements, without the spare and repeated filters or the spare slots."""
        groups, _, _, inputs, *slots = self.panels.shape
        filters = self.panels.reshape(groups, -1, inputs, math.prod(slots))
        if self.repeated.stop != self.repeated.start:
            filters = np.delete(filters, self.repeated, 1)
        if self.taps:  # Sorted by their taps, the spare slots come first.
            filters = filters[..., np.argsort(self.taps)[self.taps.count(-1) :]]
        return filters[:, : self.view.shape[0] // groups].reshape(self.view.shape)


class Storage:
    """The elements of a C-ordered array, which all the views of it share. Threads may share it."""

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self.given: Array | None = self.remember(array)
        self.packed: Packing | None = None

    def remember(self, array: Array) -> Array:
        """Makes an array that stays alive as long as any view of it does, and can be found again.

        NumPy bases a view of a plain view on the memory's owner, so that would not do.
        """
        array = as_strided(array)
        self.in_use = weakref.ref(array)
        return array

    def read(self) -> Array:
        if (array := self.in_use()) is not None:
            return array
        assert self.packed
        packed = self.packed
        array = np.empty(self.shape, packed.view.dtype)
        seen_through(packed.view, array)[...] = packed.filters()
        return self.remember(array)


@dataclass(frozen=True, eq=False)
class Packable:
    """All of a storage's elements, perhaps reshaped or transposed. `numpy.asarray` reads them."""

    storage: Storage
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.storage.read()
        if self.shape != array.shape or not self.view.fits(planar(array.ndim)):
            array = seen_through(self.view, array)
        return np.asarray(array, dtype, copy=copy)


Elements = Array | Packable


def packable(array: Array) -> Elements:
    """The array, in a form that lets go of it if it may be a large weight."""
    is_large = array.ndim > 1 and array.size >= SMALLEST_PACKABLE
    if not (is_large and array.dtype.kind == "f" and array.flags.c_contiguous):
        return array
    return Packable(Storage(array), new_view(array.shape, array.dtype, planar(array.ndim)))


def rely_on(
    weight: Elements | None,
    panels: Array | None,
    taps: list[int] | None = None,
    repeated: slice = slice(0, 0),
) -> None:
    """Lets go of the given array of a weight, if its packing is one that can restore it.

    The *panels* are a view of the packing, of shape (groups, panels, filters, inputs, *slots). Each
    group's last panel may have filters to spare, and some before them may be `repeated`. The slots
    hold the taps in order, unless `taps` lists the tap in each, with -1 for a spare one.
    """
    if isinstance(weight, Packable) and panels is not None:
        weight.storage.packed = Packing(weight.view, panels, taps, repeated)
        weight.storage.given = None


@contextlib.contextmanager
def returning_memory(weights: Iterable[Elements]) -> Iterator[None]:
    """Returns the pages of those weights that are let go meanwhile to the system.

    A packing that is a little larger than its weight cannot reuse the holes that others leave.
    """
    storages = [weight.storage for weight in weights if isinstance(weight, Packable)]
    given = [storage for storage in storages if storage.given is not None]
    yield
    if any(storage.given is None for storage in given):
        trim_heap()
