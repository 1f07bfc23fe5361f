"""The layers that only a frozen network has. None has a backward pass."""

import math
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from .._internal import convolution_pack, convolution_run
from ._containers import Router
from ._layer import Layer
from ._module import Module
from ._tape import Tape
from ._values import Array, Value

Shape = tuple[int, ...]
CACHE_LINE = 64
INFERENCE = Tape(recording=False)


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:count]


class Buffers:
    """Lends out memory, which comes back when no array views it any more."""

    SPARE = 8

    def __init__(self) -> None:
        self.loans: list[tuple[memoryview, weakref.ref[Array]]] = []

    def take(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        needed = count * dtype.itemsize
        free = [i for i, (_, loan) in enumerate(self.loans) if loan() is None]
        fitting = [i for i in free if needed <= len(self.loans[i][0])]
        if fitting:  # The latest is the likeliest to be in cache.
            memory = self.loans.pop(fitting[-1])[0]
        else:
            memory = aligned_bytes(needed).data
            del self.loans[: -self.SPARE]
        # Every view of this array keeps it alive, as its own base is no array.
        array = np.frombuffer(memory, dtype, count)
        self.loans.append((memory, weakref.ref(array)))
        return array.reshape(shape)


BUFFERS: ContextVar[Buffers] = ContextVar("thnn_cy.buffers")


class Packing(NamedTuple):
    input: Shape
    output: Shape
    filters: Array


class Packings:
    """A layer's packed filters for its latest shape of input, which its replicas share."""

    latest: Packing | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Packing depends on the CPU.


class FusedConvolution(Layer):
    """A convolution, then an optional sum with a shortcut, slopes for negatives and a clip."""

    low, high = -math.inf, math.inf
    slopes: Array | None = None

    def __init__(self, layer: Any, transposed: bool) -> None:
        axes = [axis for axis in "THW" if hasattr(layer, f"k{axis}")]
        first, second = layer.nOutputPlane, layer.nInputPlane
        if transposed:
            first, second = second, first
        shape = first, second // layer.groups, *(getattr(layer, f"k{axis}") for axis in axes)
        self.weight = np.ascontiguousarray(layer.weight).reshape(shape)
        self.bias, self.planes = layer.bias, layer.nOutputPlane
        self.groups, self.transposed = layer.groups, transposed
        plain = {"d": 1, "pad": 0, "dilation": 1, "adj": 0}
        sizes = [getattr(layer, name + axis, plain[name]) for axis in "THW" for name in plain]
        self.window = np.array([layer.groups, transposed, *sizes], np.int64)
        self.packings, self.parts = Packings(), [layer.describe()]

    @property
    def activates(self) -> bool:
        return self.slopes is not None or (self.low, self.high) != (-math.inf, math.inf)

    def scale_planes(self, factors: Array, shifts: Array | float) -> None:
        """Makes each output plane `factors` times what it was, plus `shifts`."""
        if self.transposed:
            grouped = self.weight.reshape(self.groups, -1, *self.weight.shape[1:])
            spread = factors.reshape(self.groups, 1, -1, *[1] * (self.weight.ndim - 2))
        else:
            grouped, spread = self.weight, factors.reshape(-1, *[1] * (self.weight.ndim - 1))
        dtype = self.weight.dtype
        self.bias = (factors * (0 if self.bias is None else self.bias) + shifts).astype(dtype)
        self.weight = (grouped * spread).astype(dtype).reshape(self.weight.shape)

    def packing(self, input: Array) -> Packing:
        packing = self.packings.latest
        if packing is None or packing.input != input.shape:
            loose = convolution_pack(input, None, self.weight, self.window)
            filters = aligned_bytes(loose.nbytes).view(loose.dtype)
            filters[...] = loose
            # An empty batch tells a sample's output shape at no cost.
            batch = input.shape[: input.ndim - self.weight.ndim + 1]
            nothing = np.empty((0, *input.shape[len(batch) :]), input.dtype)
            sample = self._convolve(nothing, None, filters[:1], None).shape[1:]
            packing = self.packings.latest = Packing(input.shape, (*batch, *sample), filters)
        return packing

    def _convolve(self, input: Array, output: Any, filters: Array, shortcut: Any) -> Array:
        finish = shortcut, self.slopes, self.low, self.high
        return convolution_run(input, output, self.weight, self.bias, filters, self.window, *finish)

    def updateOutput(self, input: Array, shortcut: Array | None = None) -> Value:
        _, shape, filters = self.packing(input)
        if shortcut is not None and shortcut.size == math.prod(shape):
            shortcut = shortcut.reshape(shape)  # as CAddTable allows
        return self._convolve(
            input, BUFFERS.get().take(shape, self.weight.dtype), filters, shortcut
        )

    def describe(self) -> str:
        return " + ".join(self.parts)


def forget(layer: Module) -> None:
    """Frees what a pass left in a layer, unless an unpooling is still to read it."""
    if not getattr(layer, "_unpooled", False):
        layer.output = layer._saved = None


class Chain(Router):
    """A Sequential that keeps no value longer than the next layer needs it."""

    def updateOutput(self, input: Value) -> Value:
        for position, layer in enumerate(self.modules):
            input = self._call(position, input, INFERENCE).output
            forget(layer)
        return input


class Residual(Router):
    """Runs two branches, and adds the other to branch `main` inside that one's last convolution."""

    def __init__(self, first: Chain, second: Chain, main: int) -> None:
        super().__init__(first, second)
        self.main = main
        self.add((first, second)[main].modules.pop())

    def updateOutput(self, input: Value) -> Value:
        values = [self._call(position, input, INFERENCE).output for position in (0, 1)]
        forget(self.modules[0])
        forget(self.modules[1])
        last: Any = self.modules[2]
        output = last.updateOutput(values[self.main], values[1 - self.main])
        return output.reshape(values[0].shape) if self.main else output
