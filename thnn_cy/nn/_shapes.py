"""Layers that rearrange one array.

Each returns a view exactly where Torch7's does: a later in-place layer shows the difference.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ._layer import Layer
from ._sums import total
from ._values import Array, Shaped, Value, along, axis_of, expect_rank, is_batch

Sizes = int | Sequence[int]
TENSOR_TYPES = ("float32", "float64", "uint8", "int8", "int16", "int32", "int64")


def shape_of(sizes: Sequence[Sizes]) -> tuple[int, ...]:
    """A shape that was given as several arguments or as one sequence."""
    return tuple(int(n) for size in sizes for n in np.ravel(size))


def with_axis(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    """The shape with one more axis, which is number `axis` of the result."""
    axis = normalize_axis_index(axis, len(shape) + 1)
    return *shape[:axis], length, *shape[axis:]


class Identity(Layer):
    """Passes its input on, be it an array or a list."""

    _fresh, _typed_by = False, None
    _takes: ClassVar[type] = object

    def updateOutput(self, input: Value) -> Value:
        return input

    def updateGradInput(self, input: Value, gradOutput: Value) -> Value:
        return gradOutput


class Contiguous(Identity):
    """Copies its input if that is not in C order."""

    _takes = np.ndarray

    def updateOutput(self, input: Array) -> Value:
        return np.ascontiguousarray(input)


class Copy(Identity, fields="intype outtype"):
    """Copies its input, into the dtype `outtype` if that is given. Its gradient is of `intype`.

    `float()` and `double()` change those of the two that are real.
    """

    _fresh, _takes = True, np.ndarray
    intype = outtype = ""  # NumPy's names. An empty one keeps the dtype of the input.

    def __init__(self, intype: DTypeLike | None = None, outtype: DTypeLike | None = None) -> None:
        for field, dtype in (("intype", intype), ("outtype", outtype)):
            if dtype is not None:
                setattr(self, field, np.dtype(dtype).name)
        self._check_types()

    def _check_types(self) -> None:
        for name in (self.intype, self.outtype):
            if name not in ("", *TENSOR_TYPES):
                raise ValueError(f"a type is {name}, expected one of {', '.join(TENSOR_TYPES)}")

    def _retype(self, dtype: DTypeLike) -> None:
        for field in ("intype", "outtype"):
            if getattr(self, field).startswith("float"):
                setattr(self, field, np.dtype(dtype).name)

    def updateOutput(self, input: Array) -> Value:
        return input.astype(self.outtype or input.dtype, "C")

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput.astype(self.intype or input.dtype, copy=False)

    def _settings(self) -> list[str]:
        self._check_types()  # Loading a file describes each layer, to find such faults.
        return super()._settings()


class Reshaping(Layer):
    """A view with the same elements in the same order."""

    _fresh, _typed_by = False, None

    def _shape(self, input: Shaped) -> tuple[int, ...]:
        raise NotImplementedError

    def updateOutput(self, input: Array) -> Value:
        return input.reshape(self._shape(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput.reshape(input.shape)


class View(Reshaping, fields="size numElements numInputDims", storages="size"):
    """Gives each sample the shape `sizes`, of which one may be -1.

    Whatever elements are left over make a batch axis. So a batch of one loses that axis, unless
    `setNumInputDims` says how many axes a sample has.
    """

    numInputDims: int | None = None

    def __init__(self, *sizes: Sizes) -> None:
        self.resetSize(*sizes)

    def resetSize(self, *sizes: Sizes) -> Self:
        self.size = shape_of(sizes)
        self.numElements = abs(prod(self.size))
        return self

    def setNumInputDims(self, numInputDims: int) -> Self:
        self.numInputDims = numInputDims
        return self

    def _shape(self, input: Shaped) -> tuple[int, ...]:
        leading = max(0, input.ndim - (self.numInputDims or input.ndim))
        count, rest = divmod(prod(input.shape[leading:]), abs(prod(self.size)) or 1)
        if rest:
            raise ValueError(f"input has shape {input.shape}, which has no view {self.size}")
        size = tuple(count if n == -1 else n for n in self.size)
        batch = prod(input.shape[:leading]) * (1 if -1 in self.size else count)
        return size if not leading and batch == 1 else (batch, *size)

    def _settings(self) -> list[str]:
        return list(map(str, self.size))


class Reshape(Reshaping, fields="size batchsize nelement batchMode", storages="size batchsize"):
    """Gives each sample the shape `sizes`. A last argument True or False is `batchMode`.

    Without that, the first axis is a batch unless the input has just one sample's elements and
    that axis is longer than 1. An input that is not in C order is copied.
    """

    batchMode: bool | None = None

    def __init__(self, *sizes: Sizes, batchMode: bool | None = None) -> None:
        if sizes and isinstance(sizes[-1], bool):
            sizes, batchMode = sizes[:-1], bool(sizes[-1])
        self.size, self.batchMode = shape_of(sizes), batchMode
        self.batchsize, self.nelement = (0, *self.size), prod(self.size)

    def _shape(self, input: Shaped) -> tuple[int, ...]:
        shape, batch = input.shape or (1,), self.batchMode
        if batch is None:
            batch = -1 in self.size or input.size != prod(self.size) or shape[0] == 1
        leading = int(batch)
        rest = prod(shape[leading:]) // (abs(prod(self.size)) or 1)
        return *shape[:leading], *(rest if n == -1 else n for n in self.size)

    def updateOutput(self, input: Array) -> Value:
        return super().updateOutput(np.ascontiguousarray(input))

    def _settings(self) -> list[str]:
        return list(map(str, self.size))


class Squeeze(Reshaping, fields="dim numInputDims", one_based="dim"):
    """Drops the axis `dim` if its length is 1, or without `dim` every such axis of a sample."""

    dim: int | None = None
    numInputDims: int | None = None

    def __init__(self, dim: int | None = None, numInputDims: int | None = None) -> None:
        self.dim, self.numInputDims = dim, numInputDims

    def _shape(self, input: Shaped) -> tuple[int, ...]:
        if self.dim is None:
            axes = range(is_batch(input, self.numInputDims), input.ndim)
        else:
            axes = range(axis := axis_of(input, self.dim, self.numInputDims), axis + 1)
        return tuple(n for axis, n in enumerate(input.shape) if axis not in axes or n != 1) or (1,)


class Unsqueeze(Reshaping, fields="pos numInputDims", one_based="pos"):
    """Inserts an axis of length 1 at `pos`, counted within the last `numInputDims` axes."""

    numInputDims: int | None = None

    def __init__(self, pos: int, numInputDims: int | None = None) -> None:
        self.pos, self.numInputDims = pos, numInputDims

    def _shape(self, input: Shaped) -> tuple[int, ...]:
        leading = input.ndim - self.numInputDims if self.numInputDims and self.pos >= 0 else 0
        return with_axis(input.shape, self.pos + max(0, leading), 1)


class Replicate(Layer, fields="nfeatures dim ndim", one_based="dim"):
    """Repeats its input `nfeatures` times along a new axis `dim`. A sample has `ndim` axes."""

    _fresh, _typed_by = False, None
    dim = 0
    ndim: int | None = None

    def __init__(self, nfeatures: int, dim: int = 0, ndim: int | None = None) -> None:
        self.nfeatures, self.dim, self.ndim = nfeatures, dim, ndim

    def _axis(self, input: Array) -> int:
        return self.dim + bool(self.dim >= 0 and self.ndim and input.ndim > self.ndim)

    def updateOutput(self, input: Array) -> Value:
        axis = self._axis(input)
        shape = with_axis(input.shape, axis, self.nfeatures)
        return np.broadcast_to(np.expand_dims(input, axis), shape)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return total(gradOutput, self._axis(input))


class Transpose(Layer, fields="permutations numInputDims", one_based="permutations"):
    """Swaps each given pair of axes in turn."""

    _typed_by = None
    numInputDims: int | None = None

    def __init__(self, *permutations: Sequence[int]) -> None:
        self.permutations = [list(pair) for pair in permutations]

    def setNumInputDims(self, numInputDims: int) -> Self:
        self.numInputDims = numInputDims
        return self

    def _swapped(self, array: Array, pairs: list[list[int]]) -> Array:
        leading = array.ndim - (self.numInputDims or array.ndim)
        for pair in pairs:
            array = array.swapaxes(*(axis + leading * (axis >= 0) for axis in pair))
        return array

    def updateOutput(self, input: Array) -> Value:
        return self._swapped(input, self.permutations).copy()

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return self._swapped(gradOutput, self.permutations[::-1])

    def _settings(self) -> list[str]:
        return [str(tuple(pair)) for pair in self.permutations]


class Excerpt(Layer):
    """A copy of the part of the input that `_subscript` picks."""

    _typed_by = None

    def _subscript(self, input: Array) -> Any:
        raise NotImplementedError

    def updateOutput(self, input: Array) -> Value:
        return np.array(input[self._subscript(input)], order="C", ndmin=1)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        gradInput = np.zeros(input.shape, gradOutput.dtype)
        part = gradInput[(*self._subscript(input), ...)]
        part[...] = gradOutput.reshape(part.shape)
        return gradInput


class Select(Excerpt, fields="dimension index", one_based="dimension index"):
    """Slice `index` along `dimension`, without that axis."""

    def __init__(self, dimension: int, index: int) -> None:
        self.dimension, self.index = dimension, index

    def _subscript(self, input: Array) -> Any:
        return along(axis_of(input, self.dimension), self.index)


def span(start: int, length: int, size: int) -> slice:
    """`length` of `size` items from `start`. A length of -1 reaches the last, -2 the one before."""
    stop = start + length if length >= 0 else size + length + 1
    if not 0 <= start < stop <= size:
        raise ValueError(f"offset {start} and length {length} do not fit in a length of {size}")
    return slice(start, stop)


class Narrow(Excerpt, fields="dimension index length", one_based="dimension index"):
    """`length` slices along `dimension`, from `offset`. A length of -1 reaches the end.

    As in Torch7, any negative `offset` keeps all but the last `length` slices.
    """

    def __init__(self, dimension: int, offset: int, length: int = 1) -> None:
        self.dimension, self.index, self.length = dimension, offset, length

    def _subscript(self, input: Array) -> Any:
        axis = axis_of(input, self.dimension)
        size = input.shape[axis]
        if self.index >= 0:
            return along(axis, span(self.index, self.length, size))
        # Torch7 resolves a negative length first, as if the offset counted from 1.
        dropped = self.length if self.length >= 0 else size - self.index + self.length + 2
        return along(axis, span(0, max(0, size - dropped), size))


class PixelShuffle(Layer, fields="upscaleFactor upscaleFactorSquared"):
    """Turns each run of r*r planes into one plane, r times as high and wide."""

    def __init__(self, upscaleFactor: int) -> None:
        self.upscaleFactor, self.upscaleFactorSquared = upscaleFactor, upscaleFactor**2

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 3, 4)
        r, (*batch, planes, height, width) = self.upscaleFactor, input.shape
        if planes % (r * r):
            raise ValueError(f"input has {planes} planes, expected a multiple of {r * r}")
        output = np.empty((*batch, planes // (r * r), height * r, width * r), input.dtype)
        for y, x in np.ndindex(r, r):
            output[..., y::r, x::r] = input[..., y * r + x :: r * r, :, :]
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        r, gradInput = self.upscaleFactor, np.empty(input.shape, gradOutput.dtype)
        for y, x in np.ndindex(r, r):
            gradInput[..., y * r + x :: r * r, :, :] = gradOutput[..., y::r, x::r]
        return gradInput

    def _settings(self) -> list[str]:
        return [str(self.upscaleFactor)]
