"""The calls of a frozen network that run a layer as it is."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

from ..graph.source import LOWERINGS, Lowering, Source
from ._containers import blame, run_on
from ._module import Module, Path
from ._outputs import dotted
from ._tape import Shadow, Tape, owner
from ._values import Array, Value, copied, each

OPAQUE = "nn.Opaque"
INFERENCE = Tape(recording=False)
Arguments = tuple[Sequence[Any], dict[str, Any]]  # What `forward` was given besides the input.


def opaque_layers(source: Source) -> list[Module]:
    return [call.attributes["layer"] for call in source.calls if call.operator == OPAQUE]


class Replica:
    """Copies of a network's opaque layers for one thread, as a layer keeps its latest pass.

    They share their arrays with the originals, and refer to one another as those do.
    """

    def __init__(self, layers: Sequence[Module]) -> None:
        memo: dict[int, Any] = {id(a): a for layer in layers for _, _, a in layer._arrays()}
        parts = {id(part): part for layer in layers for part in layer.listModules()}
        memo |= {key: part for key, part in parts.items() if part._is_shareable}
        self.twins = {id(layer): copy.deepcopy(layer, memo) for layer in layers}
        self.parts = {key: twin.listModules() for key, twin in self.twins.items()}
        self.arguments: Arguments | None = None  # None unless the call came through `forward`.

    def forget(self, layers: Sequence[int] | None = None) -> None:
        """Frees what a pass left in the twins of the layers with these ids, or else in all."""
        for key in self.parts if layers is None else layers:
            for part in self.parts[key]:
                part.output = part._saved = None
                if layers is None:  # Any thread may get this replica next.
                    part._drop_states()


REPLICA: ContextVar[Replica] = ContextVar("thnn_cy.replica")


def duplicated(value: Value) -> Value:
    """A copy whose arrays have the same strides, overlap alike and are as writable."""
    shadows: dict[int, Shadow] = {}

    def duplicate(array: Array) -> Array:
        if not array.size:
            return array
        if id(whole := owner(array)) not in shadows:
            shadows[id(whole)] = Shadow(whole)
        twin = shadows[id(whole)].twin(array, array.dtype)
        twin[...] = array
        twin.flags.writeable = array.flags.writeable
        return twin

    return each(duplicate, value)


@contextmanager
def recorded(layer: Module) -> Iterator[list[Value]]:
    """Collects a copy of each output that the layer gives."""
    outputs: list[Value] = []
    method, own = layer.updateOutput, vars(layer).get("updateOutput")

    def recording(input: Value) -> Value:
        output = method(input)
        outputs.append(copied(output))
        return output

    vars(layer)["updateOutput"] = recording
    try:
        yield outputs
    finally:
        del vars(layer)["updateOutput"]
        if own:
            vars(layer)["updateOutput"] = own


class OpaqueCall:
    """The call's attributes are these arguments.

    - `nesting` is the layer's input, with the position of one of the call's inputs for each array.
    - `inner` has the paths, within the layer, of the layers whose outputs follow its own.
    - `first` says that the input is the caller's, in a network that has in-place layers.
    - `linked` says that another layer may read what this one keeps of its pass.
    """

    def __init__(
        self, layer: Module, path: Path, nesting: Any, inner: list[Path], first: bool, linked: bool
    ) -> None:
        self.layer, self.path, self.nesting, self.inner = layer, path, nesting, inner
        self.linked = linked
        self.own = copied if first else duplicated if layer._overwrites_input() else None

    def __call__(self, *inputs: Value) -> tuple[Value, ...]:
        replica = REPLICA.get(None) or Replica([self.layer])
        layer, input = replica.twins[id(self.layer)], each(inputs.__getitem__, self.nesting)
        with ExitStack() as stack:
            inner = [
                stack.enter_context(recorded(reduce(lambda m, i: m.modules[i], path, layer)))
                for path in self.inner
            ]
            output = self.run(layer, input, replica)
        if not self.linked:
            replica.forget([id(self.layer)])
        for path, outputs in zip(self.inner, inner, strict=True):
            if len(outputs) != 1:
                name = dotted(self.path + path)
                raise ValueError(f"layer {name} ran {len(outputs)} times, so it has no one output")
        return output, *(outputs[0] for outputs in inner)

    def run(self, layer: Module, input: Value, replica: Replica) -> Value:
        if not self.path and replica.arguments:
            return layer.forward(input, *replica.arguments[0], **replica.arguments[1])
        try:
            return run_on(INFERENCE, layer, self.own(input) if self.own else input)[0]
        except Exception as error:
            for position in reversed(self.path):
                blame(error, position, layer)
            raise

    def clear(self) -> None:
        """The network holds the replicas."""


LOWERINGS[OPAQUE] = Lowering(OpaqueCall, opaque=True)
