"""Modules that route values through their children."""

from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import numpy as np

from ._activations import HardTanh, InPlace, LeakyReLU, ReLU, ReLU6, Threshold
from ._module import Module, OnePass
from ._values import Array, Value, axis_of, copied, expect_table, join, split_like, summed

# One use of a child: its input, its output and what it saved.
Call = tuple[Value, Value, Any]
RECTIFIERS = {Threshold, ReLU, LeakyReLU, HardTanh, ReLU6}


def _blame(error: Exception, position: int, layer: Module) -> None:
    """Makes `error` name the layer at fault, by its path from the outermost container."""
    path, culprit, message = getattr(error, "_blame", ((), layer.describe(), str(error)))
    path = (position, *path)
    vars(error)["_blame"] = path, culprit, message
    place = f"layer {'.'.join(map(str, path))}, {culprit}"
    error.args = (f"{place}: {message}",)
    if place not in str(error):  # Its class makes its own message.
        error.add_note(f"in {place}")


class Container(Module, fields="modules"):
    """A module with children, given to the constructor or to `add`."""

    modules: list[Module]

    def __init__(self, *modules: Module) -> None:
        self.modules = []
        for module in modules:
            self.add(module)

    def add(self, module: Module) -> Self:
        return self.insert(module, len(self.modules))

    def insert(self, module: Module, index: int) -> Self:
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, not {module!r}")
        self.modules.insert(index, module)
        self._saved = None
        return self

    def remove(self, index: int = -1) -> Self:
        del self.modules[index]
        self._saved = None
        return self

    def get(self, index: int) -> Module:
        return self.modules[index]

    def __getitem__(self, index: int) -> Module:
        return self.modules[index]

    def __iter__(self) -> Iterator[Module]:
        return iter(self.modules)

    def __repr__(self) -> str:
        lines = [self.describe().removesuffix("()")]
        for position, layer in enumerate(self.modules):
            lines.append(f"({position}) {layer!r}".replace("\n", "\n  "))
        return "\n  ".join(lines)


class Router(Container, OnePass):
    """A container that records each use of a child, for its backward pass."""

    def _call(self, position: int, input: Value) -> Call:
        layer = self.modules[position]
        try:
            return input, layer._run(input), layer._saved
        except Exception as error:
            _blame(error, position, layer)
            raise

    def _call_back(
        self, position: int, call: Call, gradOutput: Value, scale: float | None, wanted: bool
    ) -> Value:
        layer = self.modules[position]
        input, layer.output, layer._saved = call
        try:
            return layer._backward(input, gradOutput, scale, wanted)
        except Exception as error:
            _blame(error, position, layer)
            raise


def _unnested(layers: Sequence[Module], step: int = 1) -> Iterator[Module]:
    """A chain's layers with its Sequentials opened, or with a `step` of -1 the same backwards."""
    for layer in layers[::step]:
        if type(layer) is Sequential:
            yield from _unnested(layer.modules, step)
        else:
            yield layer


def starts_in_place(layer: Module) -> bool:
    while type(layer) is Sequential and layer.modules:
        layer = layer.modules[0]
    return layer.inplace


def is_needed(layers: Sequence[Module]) -> bool:
    """Whether this chain's output is its own memory, which its backward pass will read."""
    needed = False
    for layer in _unnested(layers, -1):
        needed |= layer._reads_output or layer.inplace
        if layer._fresh and not layer.inplace:
            return needed
        if layer.modules:
            break
    return False


class Sequential(Router):
    """Feeds each layer's output to the next."""

    def updateOutput(self, input: Value) -> Value:
        self._saved = None
        calls = []
        for position, layer in enumerate(self.modules):
            if starts_in_place(layer) and is_needed(self.modules[:position]):
                input = copied(input)
            calls.append(call := self._call(position, input))
            input = call[1]
        self._saved = calls
        return input

    def _backward(self, input: Value, gradOutput: Value, scale: float | None, wanted: bool) -> Any:
        calls = self._recall()
        first = 0
        while not wanted and first < len(calls) and not self.modules[first]._slots():
            first += 1
        for position in reversed(range(first, len(calls))):
            layer, call, following = self.modules[position], calls[position], position + 1
            if (
                layer.inplace
                and type(layer) in RECTIFIERS
                and following < len(calls)
                and self.modules[following]._makes_gradient()
            ):
                gradOutput = cast(InPlace, layer)._backward_in_place(call[0], gradOutput)
            else:
                needed = wanted or position > first
                gradOutput = self._call_back(position, call, gradOutput, scale, needed)
        return gradOutput if wanted else None

    def _makes_gradient(self) -> bool:
        return bool(self.modules) and self.modules[0]._makes_gradient()

    def _overwrites_input(self) -> bool:
        for layer in _unnested(self.modules):
            if layer._overwrites_input():
                return True
            if layer._fresh:
                break
        return False


class Branches(Router):
    """Runs its children side by side. Subclasses say how values are dealt out and gathered."""

    def _deal(self, input: Value) -> list[Value]:
        return [input] * len(self.modules)

    def _gather(self, outputs: list[Value]) -> Value:
        return outputs

    def _deal_gradient(self, gradOutput: Value, outputs: list[Value]) -> list[Value]:
        expect_table(gradOutput, len(outputs), "gradOutput")
        return list(gradOutput)

    def _gather_gradient(self, gradients: list[Value], input: Value) -> Value:
        for position, layer in enumerate(self.modules):
            if layer._makes_gradient():
                total = gradients.pop(position)
                for gradient in gradients:
                    total += gradient
                return total
        return summed(gradients)

    def _makes_gradient(self) -> bool:
        return any(layer._makes_gradient() for layer in self.modules)

    def _position(self, branch: int) -> int:
        return branch

    def updateOutput(self, input: Value) -> Value:
        self._saved = None
        calls = [self._call(self._position(i), item) for i, item in enumerate(self._deal(input))]
        self._saved = calls
        return self._gather([call[1] for call in calls])

    def _backward(self, input: Value, gradOutput: Value, scale: float | None, wanted: bool) -> Any:
        calls = self._recall()
        parts = self._deal_gradient(gradOutput, [call[1] for call in calls])
        gradients = [
            self._call_back(self._position(i), calls[i], part, scale, wanted)
            for i, part in enumerate(parts)
        ]
        return self._gather_gradient(gradients, input) if wanted else None


class ConcatTable(Branches):
    """Gives every child the input, and lists their outputs."""


class ParallelTable(Branches):
    """Gives each child its own item of a list, and lists their outputs."""

    def _deal(self, input: Value) -> list[Value]:
        expect_table(input, len(self.modules))
        return list(input)

    def _gather_gradient(self, gradients: list[Value], input: Value) -> Value:
        return gradients

    def _makes_gradient(self) -> bool:
        return False


class MapTable(ParallelTable):
    """Applies its one child to every item of a list."""

    def _deal(self, input: Value) -> list[Value]:
        expect_table(input, len(input))
        return list(input)

    def _position(self, branch: int) -> int:
        return 0


class Concat(Branches, fields="dimension", one_based="dimension"):
    """Gives every child the input, and joins their outputs along `dimension`."""

    _fresh = True

    def __init__(self, dimension: int, *modules: Module) -> None:
        super().__init__(*modules)
        self.dimension = dimension

    def _gather(self, outputs: list[Value]) -> Value:
        return join(outputs, self.dimension)

    def _deal_gradient(self, gradOutput: Value, outputs: list[Value]) -> list[Value]:
        return split_like(gradOutput, outputs, axis_of(gradOutput, self.dimension))


class DepthConcat(Concat):
    """A Concat that centres smaller outputs among zeros on the other axes."""

    def _windows(self, joined: Array, outputs: list[Array]) -> list[Array]:
        parts = super()._deal_gradient(joined, outputs)
        return [
            part[tuple(slice((n - m) // 2, (n + m) // 2) for n, m in sizes)]
            for part, output in zip(parts, outputs, strict=True)
            for sizes in [zip(part.shape, output.shape, strict=True)]
        ]

    def _gather(self, outputs: list[Value]) -> Value:
        axis = axis_of(outputs[0], self.dimension)
        shape = [max(sizes) for sizes in zip(*(y.shape for y in outputs), strict=True)]
        shape[axis] = sum(y.shape[axis] for y in outputs)
        joined = np.zeros(shape, outputs[0].dtype)
        for window, output in zip(self._windows(joined, outputs), outputs, strict=True):
            np.copyto(window, output, "equiv")
        return joined

    def _deal_gradient(self, gradOutput: Value, outputs: list[Value]) -> list[Value]:
        return self._windows(gradOutput, outputs)


class Parallel(
    Branches, fields="inputDimension outputDimension", one_based="inputDimension outputDimension"
):
    """Gives child i slice i along `inputDimension`, and joins along `outputDimension`."""

    _fresh = True

    def __init__(self, inputDimension: int, outputDimension: int, *modules: Module) -> None:
        super().__init__(*modules)
        self.inputDimension, self.outputDimension = inputDimension, outputDimension

    def _deal(self, input: Value) -> list[Value]:
        slices = list(np.moveaxis(input, self.inputDimension, 0))
        if len(slices) != len(self.modules):
            raise ValueError(f"input has {len(slices)} slices for {len(self.modules)} modules")
        return slices

    def _gather(self, outputs: list[Value]) -> Value:
        return join(outputs, self.outputDimension)

    def _deal_gradient(self, gradOutput: Value, outputs: list[Value]) -> list[Value]:
        return split_like(gradOutput, outputs, axis_of(gradOutput, self.outputDimension))

    def _gather_gradient(self, gradients: list[Value], input: Value) -> Value:
        return np.stack(gradients, self.inputDimension)


class Decorator(Sequential):
    """Wraps one module."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)


class Bottle(Decorator, fields="nInputDim nOutputDim"):
    """Runs its module with the input's leading axes as one, so that `nInputDim` axes are left."""

    def __init__(self, module: Module, nInputDim: int = 2, nOutputDim: int | None = None) -> None:
        super().__init__(module)
        self.nInputDim, self.nOutputDim = nInputDim, nOutputDim or nInputDim

    def updateOutput(self, input: Array) -> Value:
        leading = input.ndim - self.nInputDim + 1
        if leading <= 1:
            return super().updateOutput(input)
        output = super().updateOutput(input.reshape(-1, *input.shape[leading:]))
        return output.reshape(*input.shape[:leading], *output.shape[1:])

    def _backward(self, input: Value, gradOutput: Value, scale: float | None, wanted: bool) -> Any:
        gradOutput = gradOutput.reshape(self._recall()[-1][1].shape)
        gradInput = super()._backward(input, gradOutput, scale, wanted)
        return gradInput.reshape(input.shape) if wanted else None
