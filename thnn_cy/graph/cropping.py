"""How each operator computes a stretch of its result, along one axis, from stretches of its inputs.

An operator keeps its padding only where the stretch meets the border of the whole, so the elements
are those of the whole result. The rules cover a traced graph, before any pass has fused it.
"""

import math
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from .operators.convolution import Convolution, TransposedConvolution
from .operators.elementwise import Cast, Elementwise
from .operators.indexing import Gather, Pad
from .operators.matmul import Matmul
from .operators.norms import LocalResponse, Normalize
from .operators.pooling import Pool
from .operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from .operators.reductions import ArgMax, Reduce, Softmax
from .operators.sampling import Resample, Taps
from .operators.window import Window
from .values import Operator, Value, changed, replaced


class Stretch(NamedTuple):
    axis: int
    indices: range


class Crop(NamedTuple):
    """`operator` computes `made`, which covers what was asked for."""

    operator: Operator
    made: range
    # What it reads of each input. None stands for all of it, and an empty stretch drops the input.
    reads: list[Stretch | None]


@singledispatch
def crop(operator: Operator, node: Value, axis: int, wanted: range) -> Crop | None:
    """None means that each element of the result may depend on the whole axis."""
    return None


def aligned(x: Value, node: Value, axis: int, wanted: range) -> Stretch | None:
    """The stretch of an operand that is broadcast against the result."""
    axis -= node.ndim - x.ndim
    return Stretch(axis, wanted) if axis >= 0 and x.shape[axis] > 1 else None


def of_first(operator: Operator, node: Value, made: range, read: Stretch) -> Crop:
    """The other inputs, such as a weight, are read whole."""
    return Crop(operator, made, [read, *[None] * (len(node.inputs) - 1)])


def unchanged(operator: Operator, node: Value, axis: int, wanted: range) -> Crop:
    return of_first(operator, node, wanted, Stretch(axis, wanted))


@crop.register
def _(operator: Elementwise | Cast, node: Value, axis: int, wanted: range) -> Crop:
    return Crop(operator, wanted, [aligned(x, node, axis, wanted) for x in node.inputs])


@crop.register
def _(operator: Broadcast, node: Value, axis: int, wanted: range) -> Crop:
    smaller = Broadcast(replaced(node.shape, axis, len(wanted)))
    return Crop(smaller, wanted, [aligned(node.inputs[0], node, axis, wanted)])


@crop.register
def _(operator: Reduce | Normalize, node: Value, axis: int, wanted: range) -> Crop | None:
    return None if axis in operator.axes else unchanged(operator, node, axis, wanted)


@crop.register
def _(operator: Softmax | ArgMax, node: Value, axis: int, wanted: range) -> Crop | None:
    return None if axis == operator.axis else unchanged(operator, node, axis, wanted)


@crop.register
def _(operator: LocalResponse, node: Value, axis: int, wanted: range) -> Crop | None:
    return None if axis == 1 else unchanged(operator, node, axis, wanted)


@crop.register
def _(operator: Matmul, node: Value, axis: int, wanted: range) -> Crop:
    a, b = (aligned(x, node, axis, wanted) for x in node.inputs)
    is_row, is_column = axis == node.ndim - 2, axis == node.ndim - 1
    return Crop(operator, wanted, [None if is_column else a, None if is_row else b])


@crop.register
def _(operator: Gather, node: Value, axis: int, wanted: range) -> Crop:
    picked = node.inputs[1].ndim
    if 0 <= axis - operator.axis < picked:
        return Crop(operator, wanted, [None, Stretch(axis - operator.axis, wanted)])
    source = axis if axis < operator.axis else axis - picked + 1
    return of_first(operator, node, wanted, Stretch(source, wanted))


@crop.register
def _(operator: Transpose, node: Value, axis: int, wanted: range) -> Crop:
    return Crop(operator, wanted, [Stretch(operator.axes[axis], wanted)])


@crop.register
def _(operator: Reshape, node: Value, axis: int, wanted: range) -> Crop | None:
    """Of axes that are merged or split, the outermost can be cropped, as in a pixel shuffle."""
    shape, outer = node.inputs[0].shape, math.prod(node.shape[:axis])
    found = [i for i, length in enumerate(shape) if length > 1 and math.prod(shape[:i]) == outer]
    if not found or not node.size:
        return None
    step, source_step = math.prod(node.shape[axis + 1 :]), math.prod(shape[found[0] + 1 :])
    unit = math.lcm(step, source_step)
    start, stop = wanted.start * step // unit * unit, -(-wanted.stop * step // unit) * unit
    made, read = (range(start // n, stop // n) for n in (step, source_step))
    return Crop(Reshape(replaced(node.shape, axis, len(made))), made, [Stretch(found[0], read)])


@crop.register
def _(operator: Slice, node: Value, axis: int, wanted: range) -> Crop:
    if axis != operator.axis:
        return unchanged(operator, node, axis, wanted)
    picks = operator.indices[wanted.start : wanted.stop]
    low, high = sorted((picks[0], picks[-1]))
    smaller = Slice(axis, range(picks.start - low, picks.stop - low, picks.step))
    return Crop(smaller, wanted, [Stretch(axis, range(low, high + 1))])


@crop.register
def _(operator: Concatenate, node: Value, axis: int, wanted: range) -> Crop:
    if axis != operator.axis:
        return Crop(operator, wanted, [Stretch(axis, wanted)] * len(node.inputs))
    places = [part.indices for _, part in operator.parts(node)]
    reads = [inside(wanted.start - at.start, wanted.stop - at.start, len(at)) for at in places]
    return Crop(operator, wanted, [Stretch(axis, read) for read in reads])


def inside(start: int, stop: int, length: int) -> range:
    return range(max(start, 0), min(stop, length))


@crop.register
def _(operator: Pad, node: Value, axis: int, wanted: range) -> Crop | None:
    if operator.mode == "wrap" and any(operator.widths[axis]):
        return None
    shift, length = operator.widths[axis][0], node.inputs[0].shape[axis]
    start, stop = wanted.start - shift, wanted.stop - shift
    before, after = max(-start, 0), max(stop - length, 0)
    mirrors = operator.mode == "reflect"
    read = inside(min(start, length - 1 - mirrors * after), max(stop, 1 + mirrors * before), length)
    made = range(read.start + shift - before, read.stop + shift + after)
    smaller = changed(operator, widths=replaced(operator.widths, axis, (before, after)))
    return Crop(smaller, made, [Stretch(axis, read)])


@crop.register
def _(operator: Resample, node: Value, axis: int, wanted: range) -> Crop:
    position = next((i for i, taps in enumerate(operator.taps) if taps.axis == axis), None)
    if position is None:
        return unchanged(operator, node, axis, wanted)
    _, indices, weights = operator.taps[position]
    if weights is None and (np.diff(picks := indices[:, 0]) >= 0).all():
        # Every copy of a pixel is made, since a convolution can absorb only an even upsampling.
        wanted = range(*picks.searchsorted([picks[wanted.start], picks[wanted[-1]] + 1]))
    rows = slice(wanted.start, wanted.stop)
    indices, weights = indices[rows], None if weights is None else weights[rows]
    used = indices if weights is None or not weights.any() else indices[weights != 0]
    low, high = int(used.min()), int(used.max())
    taps = Taps(axis, indices.clip(low, high) - low, weights)
    smaller = Resample(replaced(operator.taps, position, taps))
    return Crop(smaller, wanted, [Stretch(axis, range(low, high + 1))])


def slide(window: Window, length: int, wanted: range) -> tuple[Window, range]:
    """The window that gives these outputs, and the inputs that it goes over."""
    start = wanted.start * window.stride - window.pad
    stop = wanted[-1] * window.stride - window.pad + window.reach
    read = inside(start, stop, length)
    pad_end = min(stop - read.stop, window.pad_end)  # In ceil mode, a window may reach past it.
    return window._replace(pad=read.start - start, pad_end=pad_end), read


@crop.register
def _(operator: Convolution | Pool, node: Value, axis: int, wanted: range) -> Crop | None:
    if axis < 2:
        return None
    if isinstance(operator, Pool) and operator.kind == "argmax":  # It counts from the corner.
        return None
    length = node.inputs[0].shape[axis]
    window, read = slide(operator.windows[axis - 2], length, wanted)
    if not read:  # The windows hold only padding.
        return of_first(operator, node, range(node.shape[axis]), Stretch(axis, range(length)))
    smaller = changed(operator, windows=replaced(operator.windows, axis - 2, window))
    if isinstance(smaller, Pool):
        smaller = changed(smaller, size=replaced(smaller.size, axis - 2, len(wanted)))
    return of_first(smaller, node, wanted, Stretch(axis, read))


@crop.register
def _(operator: TransposedConvolution, node: Value, axis: int, wanted: range) -> Crop | None:
    if axis < 2:
        return None
    window, length = operator.windows[axis - 2], node.inputs[0].shape[axis]
    start, stop, stride = wanted.start + window.pad, wanted.stop + window.pad, window.stride
    first = min((start - window.reach) // stride + 1, start // stride, length - 1)
    read = inside(first, (stop - 1) // stride + 1, length)
    excess = read[-1] * stride + window.reach - stop
    window = window._replace(pad=start - read.start * stride, pad_end=max(excess, 0))
    smaller = changed(
        operator,
        windows=replaced(operator.windows, axis - 2, window),
        extra=replaced(operator.extra, axis - 2, max(-excess, 0)),
    )
    return of_first(smaller, node, wanted, Stretch(axis, read))
