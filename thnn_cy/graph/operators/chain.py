"""Consecutive layers that run as one step. Only a pass makes this operator."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..convolving import Layer, schedule_chain, schedule_layer
from ..epilogue import NO_EPILOGUE
from ..schedule import Scheduler
from ..values import Operator, Type, Value, constant, placeholder
from ..views import Array
from .convolution import Convolution
from .pooling import Pool

Link = Convolution | Pool  # A pooling takes maxima.


class Entry(NamedTuple):
    """What becomes of a chain's input before the first layer, in the order of the fields."""

    gated: bool = False  # Whether it is multiplied by a factor for each sample and channel.
    upsampling: tuple[int, ...] = ()  # How often each position of a spatial axis is repeated.
    widths: tuple[tuple[int, int], ...] = ()  # Of its padding. The first layer then has none.
    mode: str = "zeros"  # Or "reflect" or "edge", as it must be where there are widths.

    def shape(self, x: Value) -> tuple[int, ...]:
        size = x.shape[2:]
        if self.upsampling:
            size = tuple(n * repeats for n, repeats in zip(size, self.upsampling, strict=True))
        if self.widths:
            size = tuple(n + sum(pair) for n, pair in zip(size, self.widths, strict=True))
        return x.shape[:2] + size

    def apply(self, x: Array, gate: Array | None) -> Array:
        x = x if gate is None else x * gate
        for axis, repeats in enumerate(self.upsampling, 2):
            x = x.repeat(repeats, axis)
        mode: Any = self.mode
        return np.pad(x, ((0, 0), (0, 0), *self.widths), mode) if self.widths else x

    def describe(self) -> list[str]:
        parts = {"gate": self.gated, "upsampling": self.upsampling, self.mode: self.widths}
        return [name for name, present in parts.items() if present]

    def absorbed_by(self, layer: Layer) -> Layer:
        if self.widths:
            pairs = zip(layer.windows, self.widths, strict=True)
            windows = tuple(w._replace(pad=before, pad_end=after) for w, (before, after) in pairs)
            layer = layer._replace(windows=windows, mode=self.mode)
        return layer._replace(upsampling=self.upsampling or 1)


def layer_of(link: Link, x: Value, operands: tuple[Value, ...]) -> Layer:
    """How the engine sees a link, given its input and its other operands."""
    if isinstance(link, Convolution):
        return link.layer(*operands[:1])
    # In ceil mode, the last window may reach past the padding.
    windows = tuple(
        w._replace(pad_end=max((outputs - 1) * w.stride + w.reach - w.pad - length, 0))
        for w, length, outputs in zip(link.windows, x.shape[2:], link.size, strict=True)
    )
    shape = (x.shape[1], 1, *(window.kernel for window in windows))
    return Layer(constant(np.zeros(shape, x.dtype)), NO_EPILOGUE, windows, shape[0], pools=True)


@dataclass(frozen=True)
class Chain(Operator):
    """The inputs are the image, any gate, and then the other operands of each link in turn.

    The weights are constant, and only the last link may have a residual.
    """

    links: tuple[Link, ...]
    entry: Entry
    banded: bool = True  # Otherwise there is one link and no gate, and either engine may run it.

    def with_operands(self, inputs: tuple[Any, ...]) -> Iterator[tuple[Link, tuple[Any, ...]]]:
        start = 1 + self.entry.gated
        for link in self.links:
            count = 0 if isinstance(link, Pool) else 1 + bool(link.epilogue.residual)
            yield link, inputs[start : (start := start + count)]

    def with_inputs(self, inputs: tuple[Value, ...]) -> Iterator[tuple[Link, tuple[Value, ...]]]:
        """Each link with its inputs, of which the first is a placeholder."""
        x = placeholder(self.entry.shape(inputs[0]), inputs[0].dtype)
        for link, operands in self.with_operands(inputs):
            yield link, (x, *operands)
            x = placeholder(*link.infer(x, *operands))

    def infer(self, *inputs: Value) -> Type:
        *_, (link, own) = self.with_inputs(inputs)
        return link.infer(*own)

    def evaluate(self, *inputs: Array) -> Array:
        x = self.entry.apply(inputs[0], inputs[1] if self.entry.gated else None)
        for link, operands in self.with_operands(inputs):
            x = link.evaluate(x, *operands)
        return x

    def multiply_adds(self, *inputs: Value) -> int:
        return sum(link.multiply_adds(*own) for link, own in self.with_inputs(inputs))

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        layers = [layer_of(link, own[0], own[1:]) for link, own in self.with_inputs(node.inputs)]
        layers[0] = self.entry.absorbed_by(layers[0])
        if not self.banded:
            return schedule_layer(scheduler, node, layers[0])
        schedule_chain(scheduler, node, layers, node.inputs[1] if self.entry.gated else None)
        return True

    @property
    def name(self) -> str:
        return ", ".join([*self.entry.describe(), *(link.name for link in self.links)])
