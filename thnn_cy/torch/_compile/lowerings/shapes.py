"""Operators that select or reorder elements, and compute none."""

import itertools
from typing import Any

from ....graph.building.shapes import (
    axis_of,
    blocks_from_channels,
    broadcast,
    channels_from_blocks,
    converted,
    joined,
    padded,
    reshaped,
    sliced,
    tiled,
    transposed,
)
from ....graph.operators.checks import with_rank
from ....graph.operators.indexing import PadMode
from ....graph.values import Value
from ..slots import Slot
from .registry import lowers, require

Ints = tuple[int, ...]
PAD_MODES: dict[str, PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@lowers("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "detach")
def reshape(out: Slot, x: Value, *_: Any) -> Value:
    return reshaped(x, *out.shape)


@lowers("permute")
def permute(_: Slot, x: Value, axes: Ints) -> Value:
    return transposed(x, *[axis_of(axis, x.ndim) for axis in axes])


@lowers("transpose", "t")
def swap_axes(_: Slot, x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.ndim))
    if x.ndim:
        axes[first], axes[second] = axes[second], axes[first]
    return transposed(x, *axes)


@lowers("expand")
def expand(out: Slot, x: Value, _: Ints, implicit: bool = False) -> Value:
    return broadcast(x, out.shape)


@lowers("slice")
def slice_(
    _: Slot, x: Value, axis: int = 0, start: int | None = 0, stop: int | None = None, step: int = 1
) -> Value:
    return sliced(x, axis_of(axis, x.ndim), start, stop, step)


@lowers("select")
def select(out: Slot, x: Value, axis: int, index: int) -> Value:
    return reshaped(slice_(out, x, axis, index, index + 1 or None), *out.shape)


@lowers("unbind")
def unbind(parts: tuple[Slot, ...], x: Value, axis: int = 0) -> list[Value]:
    return [select(part, x, axis, index) for index, part in enumerate(parts)]


@lowers("split", "split_with_sizes")
def split(parts: tuple[Slot, ...], x: Value, _: Any, axis: int = 0) -> list[Value]:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [sliced(x, axis_of(axis, x.ndim), *pair) for pair in itertools.pairwise(ends)]


@lowers("cat")
def concatenate(out: Slot, parts: tuple[Value, ...], axis: int = 0) -> Value:
    return joined([converted(x, out.dtype) for x in parts], axis_of(axis, len(out.shape)))


@lowers("stack")
def stack(out: Slot, parts: tuple[Value, ...], axis: int = 0) -> Value:
    shape = list(out.shape)
    shape[axis] = 1
    return concatenate(out, tuple(reshaped(x, *shape) for x in parts), axis)


@lowers("repeat")
def repeat(_: Slot, x: Value, repeats: Ints) -> Value:
    return tiled(reshaped(x, *with_rank(x.shape, len(repeats))), repeats)


@lowers("flip")
def flip(_: Slot, x: Value, axes: Ints) -> Value:
    for axis in axes:
        x = sliced(x, axis_of(axis, x.ndim), None, None, -1)
    return x


@lowers("roll")
def roll(out: Slot, x: Value, shifts: Ints, axes: Ints = ()) -> Value:
    for shift, axis in zip(shifts, axes, strict=True):
        axis = axis_of(axis, x.ndim)
        if cut := -shift % x.shape[axis]:
            x = joined([sliced(x, axis, cut, None), sliced(x, axis, 0, cut)], axis)
    return x


@lowers("pad")
def pad(_: Slot, x: Value, pads: Ints, mode: str = "constant", value: float | None = 0) -> Value:
    """The pads come in pairs, from the last axis backwards."""
    require(mode == "constant" or min(pads) >= 0)
    margins = zip(reversed(range(x.ndim)), pads[::2], pads[1::2], strict=False)
    return padded(x, margins, PAD_MODES[mode], value or 0)


@lowers("constant_pad_nd")
def pad_with_value(out: Slot, x: Value, pads: Ints, value: float = 0) -> Value:
    return pad(out, x, pads, value=value)


@lowers("pixel_shuffle")
def pixel_shuffle(_: Slot, x: Value, factor: int) -> Value:
    return blocks_from_channels(x, factor, channel_first=True)


@lowers("pixel_unshuffle")
def pixel_unshuffle(_: Slot, x: Value, factor: int) -> Value:
    return channels_from_blocks(x, factor, channel_first=True)
