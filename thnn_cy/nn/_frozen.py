"""A network for inference only, which runs as a compiled graph."""

from typing import Any, NoReturn, Self

from ..graph.program import Timing
from ..graph.runner import Runner
from ..graph.source import Source
from ._module import Module
from ._values import Value

FORMAT = 1  # The number of the description that a pickle holds.


class Frozen(Module):
    """What `Module.freeze` returns. It owns its weights, and threads may share it."""

    train = False

    def __init__(self, source: Source) -> None:
        self._runner = Runner(source)

    def _sources_inputs(self, input: Value) -> list[Any]:
        """An item for each input of the source."""
        return [input]

    def _compute(self, input: Value, timings: list[Timing] | None = None) -> Value:
        outputs = self._runner.run(self._sources_inputs(input), timings)
        return outputs[0] if len(outputs) == 1 else outputs

    def updateOutput(self, input: Value) -> Value:
        return self._compute(input)

    def forward(self, input: Value) -> Value:
        return self._compute(input)

    def _run(self, input: Value) -> Value:
        return self._compute(input)

    def _holds_inplace(self) -> bool:
        return False

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a frozen network only runs forward: use the network that it came from")

    _backward = updateGradInput = accGradParameters = training = _convert = _refuse
    parameters = useSpatialConvolutionMM = _refuse

    def freeze(self) -> Self:
        return self

    def clearState(self) -> Self:
        """Frees all but the weights: the compiled programs, packed weights and working memory."""
        self._runner.clear()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "source": self._runner.source.describe()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError("this frozen network was saved by a later release of thnn_cy")
        self._runner = Runner(Source.from_description(state["source"]))
