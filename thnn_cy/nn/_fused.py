"""The layers that only a frozen network has. None has a backward pass."""

import math
import weakref
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from .._core.bridge import as_array
from .._core.isa import get_isa
from .._core.threads import get_num_threads
from .._fork import import_module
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


def plain(value: Any) -> Array:
    """The value as an aligned, C-ordered array in the machine's byte order."""
    array: Array = as_array(value)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


class Packings:
    """A layer's native operator, with its packed weights and latest plans. Replicas share them.

    Threads need no lock: the worst that a race can do is to make an operator or a plan twice.
    """

    MOST_PLANS = 8

    def __init__(self) -> None:
        self.operator: Any = None
        self.options: dict[str, Any] = {}
        self.plans: dict[tuple[Any, ...], Any] = {}

    def run(self, *arrays: Array) -> None:
        """Takes the input, the output and perhaps a shortcut."""
        key = get_num_threads(), get_isa(), *[(a.dtype, a.shape, a.strides) for a in arrays]
        plan = self.plans.get(key)
        if plan is None:
            plan = self.operator.reshape(*arrays, **self.options)
            self.plans = dict([*self.plans.items(), (key, plan)][-self.MOST_PLANS :])
        plan.run(*arrays)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Packing depends on the CPU.


class Fused(Layer):
    """A layer with packed weights, which can take over the scaling and the activation after it."""

    low, high = -math.inf, math.inf
    slopes: Array | None = None
    planes: int
    parts: list[str]  # What it stands for.

    @property
    def activates(self) -> bool:
        return self.slopes is not None or (self.low, self.high) != (-math.inf, math.inf)

    def scale_planes(self, factors: Array, shifts: Array | float) -> None:
        """Makes each output plane `factors` times what it was, plus `shifts`."""
        bias = factors * (0 if self.bias is None else self.bias) + shifts
        self.bias = bias.astype(self.weight.dtype)

    def _engine(self, name: str) -> Any:
        package = "_float" if self.weight.itemsize == 4 else "_double"
        return import_module(f"thnn_cy.{package}.{name}")

    def describe(self) -> str:
        return " + ".join(self.parts)


class FusedConvolution(Fused):
    """A convolution, then an optional sum with a shortcut, slopes for negatives and a clip."""

    def __init__(self, layer: Any, transposed: bool) -> None:
        axes = [axis for axis in "THW" if hasattr(layer, f"k{axis}")]
        first, second = layer.nOutputPlane, layer.nInputPlane
        if transposed:
            first, second = second, first
        shape = first, second // layer.groups, *(getattr(layer, f"k{axis}") for axis in axes)
        self.weight = np.ascontiguousarray(layer.weight).reshape(shape)
        self.bias, self.planes = layer.bias, layer.nOutputPlane
        self.groups, self.transposed = layer.groups, transposed
        usual = {"d": 1, "pad": 0, "dilation": 1, "adj": 0}
        sizes = [getattr(layer, name + axis, usual[name]) for axis in "THW" for name in usual]
        self.window = np.array([layer.groups, transposed, *sizes], np.int64)
        self.packings, self.parts = Packings(), [layer.describe()]

    def scale_planes(self, factors: Array, shifts: Array | float) -> None:
        super().scale_planes(factors, shifts)
        if self.transposed:
            grouped = self.weight.reshape(self.groups, -1, *self.weight.shape[1:])
            spread = factors.reshape(self.groups, 1, -1, *[1] * (self.weight.ndim - 2))
        else:
            grouped, spread = self.weight, factors.reshape(-1, *[1] * (self.weight.ndim - 1))
        dtype = self.weight.dtype
        self.weight = (grouped * spread).astype(dtype).reshape(self.weight.shape)

    def _create(self) -> Any:
        weight = plain(self.weight)
        bias, slopes = (None if a is None else plain(a) for a in (self.bias, self.slopes))
        unused = dict.fromkeys(["scale", "residual", "activation", "output_scale", "output_bias"])
        self.packings.options = {
            "epilogue": SimpleNamespace(
                bias=bias, slopes=slopes, low=self.low, high=self.high, **unused
            )
        }
        stride, pad, dilation, adjustment = self.window[2:].reshape(3, 4)[2 - weight.ndim :].T
        return self._engine("convolution").KeptConvolution(
            "backward" if self.transposed else "forward",
            weight,
            groups=self.groups,
            stride=stride,
            pad=pad,
            pad_end=pad,
            dilation=dilation,
            adjustment=adjustment,
        )

    def updateOutput(self, input: Array, shortcut: Array | None = None) -> Value:
        packings, input = self.packings, plain(input)
        if packings.operator is None:
            packings.operator = self._create()
        output = BUFFERS.get().take(packings.operator.target_shape(input), input.dtype)
        arrays = [input, output]
        if shortcut is not None:
            shortcut = plain(shortcut)  # CAddTable allows any shape of the same size.
            arrays.append(
                shortcut.reshape(output.shape) if shortcut.size == output.size else shortcut
            )
        if output.size or arrays[-1].size:  # A plan refuses a shortcut of the wrong shape.
            packings.run(*arrays)
        return output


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
