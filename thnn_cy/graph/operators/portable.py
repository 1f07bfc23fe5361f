"""Operators that only an exported graph has. They never run here, so they have a shape rule alone.

Each keeps what a compiled network has no use for: how a layer acts in training, or what it does at
sizes other than the example's. Their lengths may be a `Size`.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from ..sizes import same
from ..values import Graph, Operator, Type, Value, replaced
from ..views import Shape
from .checks import check_axes, check_images, float_dtype
from .pooling import Pool


def rounds_up(pool: Pool, shape: Shape) -> bool:
    """Whether a pooling of an input of this shape needs ceil mode."""
    axes = zip(pool.windows, shape[2:], pool.size, strict=True)
    return not all(
        same((length + w.pad + w.pad_end - w.reach) // w.stride + 1, n) for w, length, n in axes
    )


def indexed_poolings(graph: Graph) -> set[Hashable]:
    """The keys of the poolings whose indices are wanted, so that one call gives the maxima too."""
    return {pooling_key(n) for n in graph.nodes() if getattr(n.operator, "kind", "") == "argmax"}


def pooling_key(node: Value) -> Hashable:
    assert isinstance(node.operator, Pool)
    return node.inputs, node.operator.windows, repr(node.shape)


@dataclass(frozen=True)
class Keeping(Operator):
    """An operator whose result has the type of its first input."""

    def infer(self, *inputs: Value) -> Type:
        return Type(inputs[0].shape, float_dtype(*inputs))


@dataclass(frozen=True)
class PerChannel(Keeping):
    """Its other inputs have an element for each channel."""

    def infer(self, *inputs: Value) -> Type:
        x, *vectors = inputs
        if any(vector.shape != x.shape[1:2] for vector in vectors):
            raise ValueError(f"input has {x.shape[1]} planes, expected {vectors[0].size}")
        return super().infer(*inputs)


@dataclass(frozen=True)
class BatchNorm(PerChannel):
    """Takes x, the running mean and variance, and perhaps a weight and a bias."""

    epsilon: float
    momentum: float


@dataclass(frozen=True)
class InstanceNorm(PerChannel):
    """Takes x, and perhaps a weight and a bias."""

    epsilon: float


@dataclass(frozen=True)
class Dropout(Keeping):
    """In training, or `always`, zeroes elements and scales the rest by 1 / (1 - p).

    The elements along the last `joint` axes are dropped together.
    """

    p: float
    joint: int
    always: bool


@dataclass(frozen=True)
class RandomLeaky(Keeping):
    """A leaky rectifier with random slopes in training, and their mean otherwise."""

    lower: float
    upper: float


@dataclass(frozen=True)
class Clip(Keeping):
    """An element that lies on a limit takes no gradient."""

    low: float
    high: float


@dataclass(frozen=True)
class Surrogate(Keeping):
    """Its first input. The gradient, times `factor`, goes to the second instead."""

    factor: float


@dataclass(frozen=True)
class Cut(Operator):
    """The elements from `start` to before `stop`, along an axis whose length is free."""

    axis: int
    start: int
    stop: int

    def infer(self, x: Value) -> Type:
        check_axes(x, [self.axis])
        if not 0 <= self.start < self.stop <= x.shape[self.axis]:
            raise ValueError(f"axis {self.axis} of {x.shape} lacks {self.start} to {self.stop}")
        return Type(replaced(x.shape, self.axis, self.stop - self.start), x.dtype)


@dataclass(frozen=True)
class Slices(Operator):
    """Python's slices along some axes. A pass makes it from other nodes, and knows its shape."""

    parts: tuple[tuple[int, slice], ...]


@dataclass(frozen=True)
class Resize(Operator):
    """Enlarges by a whole factor, or resizes to a size. Only "linear" can align the corners."""

    mode: Literal["nearest", "linear"]
    target: int | Shape
    align_corners: bool = False

    def infer(self, x: Value) -> Type:
        check_images(x, x.ndim - 2)
        size = self.target
        if isinstance(size, int):
            size = tuple(length * size for length in x.shape[2:])
        return Type(x.shape[:2] + size, float_dtype(x))


@dataclass(frozen=True)
class AdaptivePool(Operator):
    """Of n windows along a length l, number i goes from floor(i l / n) to ceil((i + 1) l / n)."""

    kind: Literal["max", "mean"]
    size: Shape

    def infer(self, x: Value) -> Type:
        check_images(x, len(self.size))
        return Type(x.shape[:2] + self.size, float_dtype(x))


@dataclass(frozen=True)
class PixelShuffle(Operator):
    factor: int

    def infer(self, x: Value) -> Type:
        (batch, channels, height, width), r = x.shape, self.factor
        if channels % (r * r):
            raise ValueError(f"input has {channels} planes, expected a multiple of {r * r}")
        return Type((batch, channels // (r * r), height * r, width * r), x.dtype)


@dataclass(frozen=True)
class Embedding(Operator):
    """The rows of a table, with the settings of `torch.nn.Embedding`."""

    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool

    def infer(self, indices: Value, table: Value) -> Type:
        return Type(indices.shape + table.shape[1:], table.dtype)


@dataclass(frozen=True)
class Linear(Operator):
    """x @ weight.T, for two matrices."""

    def infer(self, x: Value, weight: Value) -> Type:
        return Type((x.shape[0], weight.shape[0]), float_dtype(x, weight))


@dataclass(frozen=True)
class Biased(Operator):
    """A convolution or a Linear, whose third input is then added to each channel."""

    layer: Operator

    def infer(self, x: Value, weight: Value, bias: Value) -> Type:
        return self.layer.infer(x, weight)


@dataclass(frozen=True)
class Recurrence(Operator):
    """The hidden state at each step of (N, T, D), for a weight of (D + H, gates * H) and a bias.

    The first hidden state and then the first cell state may follow, and are otherwise zero. An
    LSTM's columns are the input, forget and output gates, and then the candidate.
    """

    cell: Literal["tanh", "lstm"]

    def infer(self, x: Value, weight: Value, bias: Value, *states: Value) -> Type:
        return Type((*x.shape[:2], weight.shape[0] - x.shape[2]), float_dtype(x, weight))

    def columns(self, hidden: int, order: str) -> list[slice]:
        """Where the gates lie, in an order such as "ifco" of their initials."""
        starts = ["ifoc".index(gate) * hidden for gate in order] if self.cell == "lstm" else [0]
        return [slice(start, start + hidden) for start in starts]
