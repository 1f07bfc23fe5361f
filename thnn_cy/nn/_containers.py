"""Modules that route values through their children."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from ._activations import HardTanh, InPlace, LeakyReLU, ReLU, ReLU6, Threshold
from ._module import Module, OnePass
from ._tape import Tape
from ._values import Array, Value, axis_of, expect_table, join, split_like, summed

RECTIFIERS = {Threshold, ReLU, LeakyReLU, HardTanh, ReLU6}


@dataclass(slots=True)
class Call:
    """One use of a child."""

    input: Value
    output: Value
    saved: Any
    end: int  # The tape's time when it returned.
    targets: list[Array]  # What it overwrote.


def makes_gradient(layer: Module) -> bool:
    return not layer._is_custom() and layer._makes_gradient()


def blame(error: Exception, position: int, layer: Module) -> None:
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
    """A container that records each use of a child, for its backward pass.

    A subclass defines `_route`, which returns the output and a trace of its own design, and
    `_route_back`, which is given that trace and visits the children in the reverse order.
    """

    _outer_tape: Tape | None = None  # Nested containers share the outermost one's.

    def _route(self, input: Value, tape: Tape) -> tuple[Value, Any]:
        raise NotImplementedError

    def _route_back(
        self,
        input: Value,
        gradOutput: Value,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        trace: Any,
    ) -> Value:
        raise NotImplementedError

    def updateOutput(self, input: Value) -> Value:
        self._saved = None
        tape = self._outer_tape or Tape(recording=self._holds_inplace())
        output, trace = self._route(input, tape)
        self._saved = tape, trace
        return output

    def _backward(self, input: Value, gradOutput: Value, scale: float | None, wanted: bool) -> Any:
        tape, trace = self._recall()
        with tape.rewinding(gradOutput) as gradOutput:
            return self._route_back(input, gradOutput, scale, wanted, tape, trace)

    def _targets(self, input: Value) -> list[Array]:
        """None if the children share the tape, since each then logs its own writes."""
        return super()._targets(input) if self._has_own_backward() else []

    def _call(self, position: int, input: Value, tape: Tape) -> Call:
        layer = self.modules[position]
        try:
            output, targets = run_on(tape, layer, input)
        except Exception as error:
            blame(error, position, layer)
            raise
        return Call(input, output, layer._saved, tape.time, targets)

    def _call_back(
        self,
        position: int,
        call: Call,
        gradOutput: Value,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        disposable: bool = False,
    ) -> Value:
        """The gradient of a call's input. A `disposable` gradOutput may be overwritten."""
        layer = self.modules[position]
        layer.output, layer._saved = call.output, call.saved
        try:
            if tape.writes:
                tape.seek(call.end)
                gradOutput = tape.collect(call.targets, call.output, gradOutput)
            if disposable and type(layer) in RECTIFIERS and not layer._is_custom():
                return cast(InPlace, layer)._backward_in_place(call.input, gradOutput)
            return layer._run_back(call.input, gradOutput, scale, wanted)
        except Exception as error:
            blame(error, position, layer)
            raise


def run_on(tape: Tape, layer: Module, input: Value) -> tuple[Value, list[Array]]:
    """`tape.run`, with a container's children on the same tape.

    A user's own backward pass may visit the children twice, so they get a tape of their own.
    """
    if not isinstance(layer, Router) or layer._has_own_backward():
        return tape.run(layer, input)
    layer._outer_tape = tape
    try:
        return tape.run(layer, input)
    finally:
        del layer._outer_tape


class Sequential(Router):
    """Feeds each layer's output to the next."""

    def _route(self, input: Value, tape: Tape) -> tuple[Value, Any]:
        calls = []
        for position in range(len(self.modules)):
            calls.append(call := self._call(position, input, tape))
            input = call.output
        return input, calls

    def _route_back(
        self,
        input: Value,
        gradOutput: Value,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        trace: Any,
    ) -> Value:
        first = 0
        while not wanted and first < len(trace) and not self.modules[first]._slots():
            first += 1
        for position in reversed(range(first, len(trace))):
            call, needed, following = trace[position], wanted or position > first, position + 1
            disposable = bool(call.targets and following < len(trace)) and makes_gradient(
                self.modules[following]
            )
            gradOutput = self._call_back(
                position, call, gradOutput, scale, needed, tape, disposable
            )
        return gradOutput if wanted else None

    def _makes_gradient(self) -> bool:
        return any(map(makes_gradient, self.modules[:1]))

    def _overwrites_input(self) -> bool:
        if self._is_custom():
            return super()._overwrites_input()
        for layer in self._links():
            if layer._overwrites_input():
                return True
            if layer._fresh:
                break
        return False

    def _links(self) -> Iterator[Module]:
        """The layers in order, with nested Sequentials opened."""
        for layer in self.modules:
            yield from layer._links() if type(layer) is Sequential else [layer]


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
            if makes_gradient(layer):
                total = gradients.pop(position)
                if gradients:
                    total += summed(gradients)
                return total
        return summed(gradients)

    def _makes_gradient(self) -> bool:
        return any(map(makes_gradient, self.modules))

    def _position(self, branch: int) -> int:
        return branch

    def _route(self, input: Value, tape: Tape) -> tuple[Value, Any]:
        # One branch may overwrite what a later one will be given, or what an earlier one returned.
        start, calls, before = tape.time, [], []
        for branch, item in enumerate(self._deal(input)):
            before.append(tape.overwritten(item, start))
            calls.append(self._call(self._position(branch), item, tape))
        after = [tape.overwritten(call.output, call.end) for call in calls]
        return self._gather([call.output for call in calls]), (calls, before, after)

    def _route_back(
        self,
        input: Value,
        gradOutput: Value,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        trace: Any,
    ) -> Value:
        calls, before, after = trace
        gradients = tape.divert(after, self._deal_gradient(gradOutput, [c.output for c in calls]))
        for i in reversed(range(len(calls))):
            needed = wanted or before[i] is not None
            gradient = self._call_back(
                self._position(i), calls[i], gradients[i], scale, needed, tape
            )
            gradients[i] = tape.divert(before[i], gradient)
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
        _, calls = self._recall()
        gradOutput = gradOutput.reshape(calls[-1].output.shape)
        gradInput = super()._backward(input, gradOutput, scale, wanted)
        return gradInput.reshape(input.shape) if wanted else None
