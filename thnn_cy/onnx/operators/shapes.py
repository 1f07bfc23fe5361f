"""Operators that measure, make, select or reorder elements, and compute none."""

import itertools
import math
from typing import Literal

import numpy as np

from ...graph.building.shapes import (
    axes_of,
    axis_of,
    blocks_from_channels,
    broadcast,
    channels_from_blocks,
    joined,
    padded,
    reshaped,
    sliced,
    tiled,
    transposed,
)
from ...graph.operators.checks import broadcast_shape
from ...graph.operators.indexing import Gather, PadMode
from ...graph.values import Value, allow_constant, constant
from ...graph.views import Array
from .common import scalar, sized
from .registry import Flag, Ints, operator

BlockOrder = Literal["DCR", "CRD"]


@operator("Identity")
def identity(x: Value, /) -> Value:
    return x


@operator("Shape", reads_shapes=True)
def shape_of(x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], np.int64)


@operator("Size", reads_shapes=True)
def size_of(x: Value, /) -> Value:
    return constant(x.size, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, /, *, value: np.ndarray | None = None) -> Value:
    fill = (
        constant(0, np.float32) if value is None else constant(scalar("value", value), value.dtype)
    )
    return broadcast(fill, shape)


@operator("Range")
def range_(start: Array, limit: Array, delta: Array, /, *, stash_type: int = 1) -> Value:
    first, last, step = scalar("start", start), scalar("limit", limit), scalar("delta", delta)
    if not step or not math.isfinite((last - first) / step):
        raise ValueError(f"there is no range from {first} to {last} in steps of {step}")
    whole = isinstance(first + last + step, int)
    count = max(-((first - last) // step) if whole else math.ceil((last - first) / step), 0)
    allow_constant((count,), np.dtype(np.float64))
    return constant(start.reshape(()) + np.arange(count) * delta.reshape(()), start.dtype)


@operator("Reshape")
def reshape(x: Value, shape: Ints, /, *, allowzero: Flag = 0) -> Value:
    """A 0 copies the length of the same axis, and a -1 stands for the elements that are left."""
    lengths = [n if n or allowzero or i >= x.ndim else x.shape[i] for i, n in enumerate(shape)]
    if lengths.count(-1) == 1 and (others := -math.prod(lengths)) > 0 and not x.size % others:
        lengths[lengths.index(-1)] = x.size // others
    return reshaped(x, *lengths)


@operator("Flatten")
def flatten(x: Value, /, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return reshaped(x, math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Value, /, axes: Ints = ()) -> Value:
    axes = axes_of(axes, x.ndim) or tuple(axis for axis, n in enumerate(x.shape) if n == 1)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {axes} of {x.shape} do not all have length 1")
    return reshaped(x, *(n for axis, n in enumerate(x.shape) if axis not in axes))


@operator("Unsqueeze")
def unsqueeze(x: Value, /, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return reshaped(x, *shape)


@operator("Transpose")
def transpose(x: Value, /, *, perm: Ints = ()) -> Value:
    return transposed(x, *(perm or reversed(range(x.ndim))))


@operator("Concat")
def concat(first: Value, /, *others: Value, axis: int) -> Value:
    return joined([first, *others], axis_of(axis, first.ndim))


@operator("Split", most_outputs=math.inf)
def split_(
    x: Value, /, split: Ints = (), *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if not split:
        count = num_outputs or outputs
        if count != outputs or (length % count and not num_outputs):
            raise ValueError(f"cannot split an axis of length {length} evenly into {outputs} parts")
        each = -(-length // count)
        split = tuple(min(each, max(length - i * each, 0)) for i in range(count))
    if sum(sized("split", split, outputs)) != length or min(split) < 0:
        raise ValueError(f"cannot split an axis of length {length} into {split}")
    ends = itertools.pairwise(itertools.accumulate(split, initial=0))
    return tuple(sliced(x, axis, start, stop) for start, stop in ends)


@operator("Slice")
def slice_(x: Value, /, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Value:
    count = len(starts)
    axes = axes_of(sized("axes", axes or tuple(range(count)), count), x.ndim)
    for axis, start, end, step in zip(
        axes, starts, sized("ends", ends, count), sized("steps", steps, count, 1), strict=True
    ):
        # Unlike Python, ONNX starts a backward slice at the first element if it lies before that.
        x = sliced(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Gather")
def gather(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    if not indices.is_constant or indices.size != 1 or indices.dtype.kind != "i":
        return Gather(axis)(x, indices)
    index, length = indices.array.item(), x.shape[axis]
    if not -length <= index < length:
        raise IndexError(f"index {index} is outside axis {axis} of {x.shape}")
    y = sliced(x, axis, index, index + 1 or None)
    return reshaped(y, *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@operator("Expand")
def expand(x: Value, shape: Ints, /) -> Value:
    return broadcast(x, broadcast_shape(x.shape, shape))


@operator("Tile")
def tile(x: Value, repeats: Ints, /) -> Value:
    return tiled(x, sized("repeats", repeats, x.ndim))


@operator("Pad")
def pad(
    x: Value,
    /,
    pads: Ints,
    constant_value: Array | None = None,
    axes: Ints = (),
    *,
    mode: PadMode = "constant",
    value: float = 0.0,
) -> Value:
    axes = axes_of(axes or range(x.ndim), x.ndim)
    pads = sized("pads", pads, 2 * len(axes))
    if constant_value is not None and constant_value.size:
        value = scalar("constant_value", constant_value)
    return padded(x, zip(axes, pads, pads[len(axes) :], strict=False), mode, value)


def check_blocks(x: Value, blocksize: int, depth: bool) -> None:
    if x.ndim != 4 or blocksize < 1:
        raise ValueError(f"input has shape {x.shape} and blocksize is {blocksize}, expected images")
    if x.shape[1] % blocksize**2 if depth else x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise ValueError(f"input has shape {x.shape}, which does not hold blocks of {blocksize}")


@operator("DepthToSpace")
def depth_to_space(x: Value, /, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    check_blocks(x, blocksize, depth=True)
    return blocks_from_channels(x, blocksize, channel_first=mode == "CRD")


@operator("SpaceToDepth")
def space_to_depth(x: Value, /, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    check_blocks(x, blocksize, depth=False)
    return channels_from_blocks(x, blocksize, channel_first=mode == "CRD")
