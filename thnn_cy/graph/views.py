"""Where a value lies: a strided view of a buffer that has no memory yet."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Order = tuple[int, ...]  # The axes as they lie in memory, from the outermost to the innermost.


def planar(ndim: int) -> Order:
    return tuple(range(ndim))


def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1) if ndim > 2 else planar(ndim)


class Fit(enum.Enum):
    """The strides that a step can take, given the order that it asks for."""

    DENSE = "no gaps"
    IMAGES = "an engine's Layout, which may be some of the channels or samples of a larger array"
    ANY = "any strides, so the order is only a preference"


@dataclass(eq=False, slots=True)
class Buffer:
    size: int  # In bytes.
    constant: Array | None = None  # Its memory, if it holds a constant.
    first: int = -1  # The first and the last step that uses it.
    last: int = -1


class View(NamedTuple):
    """The offset and the strides count elements. A stride may be 0 or negative."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def order(self) -> Order:
        """The order that the strides suggest. Planar and channels-last are preferred in a tie."""
        axes = sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))
        telling = [axis for axis in axes if self.shape[axis] > 1 and self.strides[axis]]
        for usual in (planar(len(axes)), channels_last(len(axes))):
            if [axis for axis in usual if axis in telling] == telling:
                return usual
        return (*(axis for axis in axes if axis not in telling), *telling)

    def fits(self, order: Order, fit: Fit = Fit.DENSE) -> bool:
        if fit is Fit.ANY:
            return True
        expected, may_skip = 1, False
        for axis in reversed(order):
            may_skip |= fit is Fit.IMAGES and axis <= 1 and axis != order[-1]
            if self.shape[axis] > 1:
                stride = self.strides[axis]
                if stride < expected or (stride > expected and not may_skip):
                    return False
                expected, may_skip = stride * self.shape[axis], False
            may_skip |= fit is Fit.IMAGES and axis == 1
        return True

    def moved(self, buffer: Buffer, start: int) -> "View":
        """The same view, where its own buffer lies from element `start` of another one."""
        return View(buffer, self.dtype, self.shape, self.strides, start + self.offset)

    def transposed(self, axes: Sequence[int]) -> "View":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def sliced(self, axis: int, indices: range) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(indices), strides[axis] * indices.step
        offset = self.offset + indices.start * self.strides[axis]
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Shape) -> "View":
        own = (s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*own,))

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides describe the same elements in that shape."""
        runs: list[tuple[int, int]] = []  # The length and stride of each evenly spaced run of axes.
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and length > 1 and runs[-1][1] == length * stride:
                runs[-1] = runs[-1][0] * length, stride
            elif length > 1:
                runs.append((length, stride))
        strides, left, stride = [], 1, 1
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, stride = runs.pop()
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def stand_in(self) -> Array:
        """An array with this dtype, shape and strides, for making a plan. It has no elements."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return as_strided(np.empty(1, self.dtype), self.shape, strides)


def new_view(shape: Shape, dtype: np.dtype[Any], order: Order) -> View:
    """A dense view of a buffer of its own."""
    lengths = (max(shape[axis], 1) for axis in reversed(order))
    steps = itertools.accumulate(lengths, int.__mul__, initial=1)
    strides = dict(zip(reversed(order), steps, strict=False))
    buffer = Buffer(math.prod(shape) * dtype.itemsize)
    return View(buffer, dtype, shape, tuple(strides[axis] for axis in range(len(shape))))
