"""Brings a graph into the form in which other frameworks write it."""

import math
from collections.abc import Collection
from functools import partial, reduce

import numpy as np

from ..operators.convolution import Convolution, TransposedConvolution
from ..operators.elementwise import Cast, Elementwise, apply
from ..operators.indexing import Gather, Pad
from ..operators.local import LocallyConnected
from ..operators.matmul import Matmul
from ..operators.norms import LocalResponse
from ..operators.pooling import Pool
from ..operators.portable import Biased, Clip, Cut, Linear, RandomLeaky, Slices
from ..operators.product import Product
from ..operators.rearranging import Reshape, Slice, Transpose
from ..operators.window import Window
from ..sizes import Size, checking, extra_axis, same
from ..values import Graph, Value, constant
from .matching import function_of
from .rewriting import Readers, rewrite
from .simplifying import merged_views


def by_patches(windows: tuple[Window, ...], x: Value, weight: Value, *bias: Value) -> Value:
    """A locally connected layer as one matrix product for each position."""
    axes, (batch, channels) = len(windows), x.shape[:2]
    size, outputs = weight.shape[:axes], weight.shape[axes]
    x = Pad(((0, 0), (0, 0), *((window.pad, window.pad_end) for window in windows)))(x)
    grid = np.indices(size + weight.shape[-axes:], sparse=True)
    places = [
        position * window.stride + tap * window.dilation
        for window, position, tap in zip(windows, grid[:axes], grid[axes:], strict=True)
    ]
    positions, plane = math.prod(size), x.shape[2:]
    taps = np.ravel_multi_index(np.broadcast_arrays(*places), plane).reshape(positions, -1)
    patches = Gather(2)(Reshape((batch, channels, math.prod(plane)))(x), constant(taps, np.int64))
    depth = channels * taps.shape[1]
    rows = Reshape((positions, batch, depth))(Transpose((2, 0, 1, 3))(patches))
    y = Matmul()(rows, Transpose((0, 2, 1))(Reshape((positions, outputs, depth))(weight)))
    y = Reshape((batch, outputs, *size))(Transpose((1, 2, 0))(y))
    return apply("add", y, *bias) if bias else y


def by_pooling(lrn: LocalResponse, x: Value) -> Value:
    """For the settings that other frameworks refuse, or read in another way."""
    batch, channels, *plane = x.shape
    squares = Reshape((batch, 1, channels, math.prod(plane)))(apply("multiply", x, x))
    squares = Pad(((0, 0), (0, 0), ((lrn.size - 1) // 2, lrn.size // 2), (0, 0)))(squares)
    means = Pool("mean", (Window(lrn.size), Window(1)), (channels, math.prod(plane)))(squares)
    base = apply("add", apply("multiply", Reshape(x.shape)(means), lrn.alpha), lrn.k)
    return apply("divide", x, apply("power", base, lrn.beta))


def expand(node: Value, _: Readers) -> Value | None:
    """Spells out the operators that other frameworks lack."""
    match node.operator:
        case LocallyConnected(windows):
            return by_patches(windows, *node.inputs)
        case LocalResponse(size, alpha, beta) as lrn if size % 2 == 0 or min(alpha, beta) <= 0:
            return by_pooling(lrn, *node.inputs)
        case Product():
            return reduce(partial(apply, "multiply"), node.inputs)
    return None


def shorten(node: Value, _: Readers) -> Value:
    """Unlike `simplify`, this never relies on two free sizes being equal in the example."""
    while node.operator and (merged := merged_views(node)):
        node = merged
    match node.operator:
        case Reshape() | Pad() | Cast():
            (x,) = node.inputs
            return x if same(x.shape, node.shape) and x.dtype == node.dtype else node
        case Transpose(axes) if list(axes) == sorted(axes):
            return node.inputs[0]
        case Elementwise("add") if node.inputs[1].number == 0 and not node.inputs[1].ndim:
            return node.inputs[0]
    return node


def delay_views(node: Value, _: Readers) -> Value | None:
    """Moves a transposition, or the loss of a batch axis, past an elementwise node.

    Layers that add the axis or transpose on the way in then undo it, and both nodes go.
    """
    if not isinstance(node.operator, Elementwise | Clip | RandomLeaky):
        return None
    first, *others = arrays = [x for x in node.inputs if x.ndim]
    if not (view := first.operator) or not all(x.operator == view for x in others):
        return None
    shape = first.inputs[0].shape
    drops_batch = isinstance(view, Reshape) and extra_axis(shape, first.shape) == 0
    if (drops_batch or isinstance(view, Transpose)) and all(
        x.inputs[0].shape == shape for x in arrays
    ):
        return view(node.operator(*[x.inputs[0] if x.ndim else x for x in node.inputs]))
    return None


def join(weights: Collection[Value], node: Value, _: Readers) -> Value | None:
    """Joins the nodes of one layer that other frameworks have a single operator for."""
    x, last = node.inputs[0], node.inputs[-1]
    if isinstance(node.operator, Matmul) and isinstance(last.operator, Transpose):
        is_linear = x.ndim == last.ndim == 2 and last.inputs[0] in weights
        return Linear()(x, *last.inputs) if is_linear else None
    if x.label != node.label or not x.operator:
        return None
    if function_of(node) == "add" and is_channel_vector(last, x):
        if isinstance(x.operator, Convolution | TransposedConvolution | Linear):
            return Biased(x.operator)(*x.inputs, Reshape((last.size,))(last))
    elif (function_of(x), function_of(node)) == ("maximum", "minimum"):
        low, high = x.inputs[1].number, last.number
        if low is not None and high is not None and low < high:
            return Clip(low, high)(x.inputs[0])
    return None


def merge_slices(node: Value, readers: Readers) -> Value | None:
    """A bound that keeps its distance from the end of a free axis counts from there."""
    match node.operator:
        case Slice(axis, indices) if indices.step == 1:
            start, stop = indices.start, indices.stop
        case Cut(axis, start, stop):
            pass
        case _:
            return None
    (x,) = node.inputs

    def bound(place: int) -> int | None:
        back = place - x.shape[axis]
        return (back or None) if isinstance(place, Size) and not isinstance(back, Size) else place

    parts = {axis: slice(bound(start), bound(stop))}
    if isinstance(x.operator, Slices) and readers[x] == 1 and axis not in dict(x.operator.parts):
        parts, (x,) = dict(x.operator.parts) | parts, x.inputs
    return node.remade(Slices(tuple(parts.items())), (x,))


def is_channel_vector(value: Value, x: Value) -> bool:
    return x.ndim > 1 and same(value.shape, (x.shape[1], *[1] * (x.ndim - 2)))


def prepare(graph: Graph, weights: Collection[Value]) -> Graph:
    with checking():
        for rule in (expand, partial(join, weights), shorten, delay_views, shorten, merge_slices):
            graph = rewrite(graph, rule)
    return graph
