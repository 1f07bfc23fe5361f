"""Moves arrays to new memory, keeping whatever they share."""

from collections.abc import MutableMapping, Sequence
from typing import Any, ClassVar, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from .._internal import parameter_move
from ._values import Array


def overlapping(arrays: Sequence[Array]) -> list[list[int]]:
    """The arrays' positions, in groups whose memory overlaps, in order of first appearance."""
    groups: list[list[int]] = []
    end = 0
    for (low, high), position in sorted((byte_bounds(a), i) for i, a in enumerate(arrays)):
        if low >= end:
            groups.append([])
        groups[-1].append(position)
        end = max(end, high)
    return sorted(map(sorted, groups))


def address(array: Array) -> int:
    start: int = array.__array_interface__["data"][0]
    return start


def confined(arrays: Sequence[Array]) -> list[Array]:
    """The same views, each with a `base` that spans only the arrays that overlap it.

    A pickle holds each view's base, so one layer's pickle leaves the other layers' memory out.
    """
    made = {id(array): array for array in arrays}
    distinct = list(made.values())
    for group in overlapping(distinct):
        members = [distinct[i] for i in group]
        owner, bounds = members[0].base, [byte_bounds(array) for array in members]
        low, high = min(b[0] for b in bounds), max(b[1] for b in bounds)
        if not (
            isinstance(owner, np.ndarray)
            and owner.flags.c_contiguous
            and 0 < high - low < owner.nbytes
            and all(type(array) is np.ndarray and array.base is owner for array in members)
        ):
            continue
        # NumPy looks through arrays for a view's base, and stops at one made from a memoryview.
        start = low - address(owner)
        span = np.frombuffer(owner.data.cast("B")[start : start + high - low], owner.dtype)
        for array in members:
            offset = address(array) - low
            made[id(array)] = np.ndarray(array.shape, array.dtype, span, offset, array.strides)
    return [made[id(array)] for array in arrays]


class Layout:
    """Where each of some arrays lies when all are packed into one flat array."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.size = 0
        self.places: dict[int, tuple[int, tuple[int, ...], tuple[int, ...] | None]] = {}
        for group in overlapping(arrays):
            first = arrays[group[0]]
            item = first.itemsize
            bounds = [byte_bounds(arrays[i]) for i in group]
            low, high = min(b[0] for b in bounds), max(b[1] for b in bounds)
            views = {i: (address(arrays[i]), arrays[i].shape, arrays[i].strides) for i in group}
            # A lone view leaves its gaps behind. Overlapping ones keep their relative places.
            gaps = len(set(views.values())) == 1 and high - low != first.nbytes
            for i, (start, shape, strides) in views.items():
                steps = None if gaps else tuple(stride // item for stride in strides)
                self.places[i] = (self.size + (0 if gaps else (start - low) // item), shape, steps)
            self.size += first.size if gaps else (high - low) // item

    def allocate(self, dtype: DTypeLike) -> tuple[Array, list[Array]]:
        """A flat array of zeros, and each array's view of it."""
        flat = np.zeros(self.size, dtype)
        views = []
        for _, (start, shape, steps) in sorted(self.places.items()):
            strides = steps and [step * flat.itemsize for step in steps]
            views.append(np.ndarray(shape, flat.dtype, flat, start * flat.itemsize, strides))
        return flat, views


def zeros_alike(arrays: Sequence[Array], dtype: DTypeLike | None = None) -> list[Array]:
    """Zeros that overlap one another as `arrays` do."""
    made: dict[int, Array] = {}
    for group in overlapping(arrays):
        members = [arrays[i] for i in group]
        views = Layout(members).allocate(dtype or members[0].dtype)[1]
        made.update(zip(group, views, strict=True))
    return [made[i] for i in range(len(arrays))]


def copies(arrays: Sequence[Array], dtype: DTypeLike | None = None) -> list[Array]:
    """Copies that overlap one another as `arrays` do."""
    made = zeros_alike(arrays, dtype)
    for new, old in zip(made, arrays, strict=True):
        new[...] = old
    return made


def flatten(
    weights: list[Array], gradients: list[Array]
) -> tuple[tuple[Array, list[Array]], tuple[Array, list[Array]]]:
    """The flat array and its views, for the weights and for their gradients."""
    dtypes = {weight.dtype.name for weight in weights} or {"float32"}
    if len(dtypes) > 1:
        raise TypeError("the parameters mix float32 and float64: call float() or double() first")
    layout, dtype = Layout(weights), dtypes.pop()
    (flat, views), (flat_gradient, gradient_views) = layout.allocate(dtype), layout.allocate(dtype)
    for view, weight in zip(views, weights, strict=True):
        view[...] = weight
    # Separate gradients of one weight add up. A shared one counts once.
    for group in overlapping(gradients):
        sums = [gradient_views[i] + gradients[i] for i in group]
        for i, total in zip(group, sums, strict=True):
            gradient_views[i][...] = total
    return (flat, confined(views)), (flat_gradient, confined(gradient_views))


def descend(weights: list[Array], gradients: list[Array], rate: float) -> None:
    """weights -= rate * gradients, where an element that is shared moves once."""
    for group in overlapping(gradients):
        weight, gradient = weights[group[0]], gradients[group[0]]
        if len(group) == 1 and weight.flags.c_contiguous:
            parameter_move(weight, gradient, -rate)
        else:
            moved = [weights[i] - rate * gradients[i] for i in group]
            for i, values in zip(group, moved, strict=True):
                weights[i][...] = values


class _View(NamedTuple):
    array: Array
    base: Array
    pickled_base: object

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        array, offset = self.array, address(self.array) - address(self.base)
        return np.ndarray, (array.shape, array.dtype, self.pickled_base, offset, array.strides)


class _StandIn:
    """Stands for an array while pickles that hold it are being written.

    A pickler keeps each object that it has met until it is done, and writes each only once.
    """

    living: ClassVar[MutableMapping[int, Any]]

    def __init_subclass__(cls) -> None:
        cls.living = WeakValueDictionary()

    def __init__(self, array: Array) -> None:
        self.array = array

    @classmethod
    def of(cls, array: Array) -> "_StandIn":
        stand_in: _StandIn = cls.living.setdefault(id(array), cls(array))
        return stand_in


class Whole(_StandIn):
    """Marks a flat array as one whose whole network is being pickled. It unpickles as None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _Span(_StandIn):
    """A base from `confined`. With its whole network, it stays a view of the flat array."""

    def __reduce__(self) -> tuple[Any, ...]:
        owner = cast(Any, self.array.base).obj
        span = _View(self.array, owner, owner) if id(owner) in Whole.living else self.array
        return np.asarray, (span,)


def for_pickle(value: object) -> object:
    """`value`, or for a view something that unpickles as a view, so that sharing survives."""
    if (
        isinstance(value, np.ndarray)
        and isinstance(base := value.base, np.ndarray)
        and base.flags.forc
        and base.dtype.isnative  # Unpickling may swap the bytes of any other.
    ):
        return _View(value, base, _Span.of(base) if isinstance(base.base, memoryview) else base)
    return value
