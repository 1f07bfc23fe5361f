"""A network for inference only, which runs as a compiled graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NoReturn, Self

from .._core.bridge import as_array
from ..graph.program import Timing
from ..graph.runner import Runner
from ..graph.source import Source
from ..graph.tiles import Progress
from ._module import Module, Output
from ._opaque import OPAQUE, REPLICA, Arguments, Replica, opaque_layers
from ._translation import translate
from ._values import Value, each

FORMAT = 1  # The number of the description that a pickle holds.


class Frozen(Module):
    """What `Module.freeze` returns. It owns its weights, and threads may share it."""

    train = False
    _is_shareable = True

    def __init__(self, source: Source) -> None:
        self._adopt(source)

    def _adopt(self, source: Source) -> None:
        self._runner, self._opaque_layers = Runner(source), opaque_layers(source)
        self._idle: list[Replica] = []
        # A network that runs as it is may have a `forward` that takes anything.
        self._is_opaque = any(
            c.operator == OPAQUE and not c.attributes["path"] for c in source.calls
        )

    def _sources_inputs(self, input: Value) -> list[Any]:
        """An item for each input of the source."""
        return [input if self._is_opaque else each(as_array, input)]

    def _compute(
        self, input: Value, timings: list[Timing] | None = None, arguments: Arguments | None = None
    ) -> Value:
        inputs = self._sources_inputs(input)
        if self._opaque_layers:
            with self._replica(arguments):
                outputs = self._runner.run(inputs, timings)
        else:
            outputs = self._runner.run(inputs, timings)
        return outputs[0] if len(outputs) == 1 else outputs

    @contextmanager
    def _replica(self, arguments: Arguments | None) -> Iterator[None]:
        """Lends the opaque calls a replica that no other thread is using."""
        try:
            replica = self._idle.pop()
        except IndexError:
            replica = Replica(self._opaque_layers)
        replica.arguments, token = arguments, REPLICA.set(replica)
        try:
            yield
        finally:
            REPLICA.reset(token)
            replica.arguments = None
            replica.forget()
            self._idle.append(replica)

    def updateOutput(self, input: Value) -> Value:
        return self._compute(input)

    def forward(self, input: Value, *arguments: Any, **options: Any) -> Value:
        """With `tile=512`, a large image or volume runs in tiles of at most that side.

        Further arguments are for a network of your own class whose `forward` takes them.
        """
        side = None if self._is_opaque else options.pop("tile", None)
        if (arguments or options) and not self._is_opaque:
            raise TypeError("forward takes one input: give several arrays as a list")
        if side is not None:
            return self._compute_in_tiles(input, side)
        return self._compute(input, arguments=(arguments, options))

    def _compute_in_tiles(self, input: Value, side: int, progress: Progress | None = None) -> Value:
        if not isinstance(side, Integral) or isinstance(side, bool) or side < 1:
            kind = ValueError if isinstance(side, Integral) else TypeError
            raise kind(f"tile is {side!r}, expected the side of a tile in pixels, such as 512")
        outputs = self._runner.run_in_tiles(self._sources_inputs(input), side, progress)
        return outputs[0] if len(outputs) == 1 else outputs

    def _run(self, input: Value) -> Value:
        return self._compute(input)

    def _holds_inplace(self) -> bool:
        return False

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a frozen network only runs forward: use the network that it came from")

    _backward = updateGradInput = accGradParameters = training = _convert = _refuse
    parameters = useSpatialConvolutionMM = _refuse

    def freeze(self, outputs: Iterable[Output] | None = None) -> Self:
        if outputs is not None:
            raise TypeError("a frozen network has no layers left: choose outputs when you freeze")
        return self

    def clearState(self) -> Self:
        """Frees all but the weights: the compiled programs and their working memory."""
        self._runner.clear()
        self._idle.clear()
        for layer in self._opaque_layers:
            for part in layer.listModules():
                if isinstance(part, Frozen):
                    part.clearState()
        return self

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in super().__getstate__().items() if name[0] != "_"}
        return public | {"_format": FORMAT, "_source": self._runner.source.describe()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > FORMAT:
            raise ValueError("this frozen network was saved by a later release of thnn_cy")
        self._adopt(Source.from_description(state["_source"]))
        vars(self).update({name: value for name, value in state.items() if name[0] != "_"})

    def describe(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        """The layers that it runs, under the names that its errors give them."""
        opaque = " (not compiled)"
        calls = self._runner.source.calls
        lines = dict.fromkeys(call.label + opaque * (call.operator == OPAQUE) for call in calls)
        return "\n  ".join([self.describe(), *lines])


def freeze(net: Module, outputs: Iterable[Output] | None = None) -> Frozen:
    return Frozen(translate(net, outputs))
