"""The part of ONNX Runtime's Python interface that programs use to run a model."""

import copy
import enum
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..graph.views import Array
from .model import TensorInfo, load

TYPE_NAMES = {"float32": "float", "float64": "double"}  # The others have NumPy's names.


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(info: TensorInfo) -> "NodeArg":
        dtype = "undefined" if info.dtype is None else info.dtype.name
        return NodeArg(info.name, f"tensor({TYPE_NAMES.get(dtype, dtype)})", list(info.shape or ()))


class SessionOptions(SimpleNamespace):
    """Takes any setting, and changes nothing. `thnn_cy.set_num_threads` sets the threads."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


class RunOptions(SimpleNamespace):
    """Takes any setting, and changes nothing."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Nothing is logged."""


class InferenceSession:
    """Stands in for ONNX Runtime's class. It accepts options and providers, and runs on the CPU."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: object,
    ) -> None:
        self.model = load(path_or_bytes)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Array]:
        """The outputs that are named, or all of them."""
        names = [info.name for info in self.model.outputs]
        if unknown := [name for name in output_names or () if name not in names]:
            raise ValueError(f"the model has no outputs named {unknown}, only {names}")
        outputs = self.model.forward(input_feed)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        return [outputs[names.index(name)] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self.model.outputs))

    def get_modelmeta(self) -> SimpleNamespace:
        return SimpleNamespace(**copy.deepcopy(self.model.metadata))

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        pass
