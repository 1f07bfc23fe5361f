"""ONNX's interface for back ends: this module is one. `onnx.backend.test.BackendTest` takes it."""

from typing import Any

import numpy as np
from onnx import helper

from ..graph.views import Array
from .errors import UnsupportedError
from .importing import NEWEST_OPSET
from .model import load


class Prepared:
    def __init__(self, model: Any) -> None:
        self.model = load(model)

    def run(self, inputs: Any, **options: object) -> tuple[Array, ...]:
        outputs = self.model.forward(inputs)
        return tuple(outputs) if isinstance(outputs, list) else (outputs,)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", **options: object) -> Prepared:
    if not supports_device(device):
        raise UnsupportedError(f"ONNX models run on the CPU, not on {device}")
    return Prepared(model)


def is_compatible(model: Any, device: str = "CPU", **options: object) -> bool:
    try:
        prepare(model, device)
    except UnsupportedError:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: object) -> tuple[Array, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: Any,
    inputs: Any,
    device: str = "CPU",
    opset_version: int = NEWEST_OPSET,
    **options: object,
) -> tuple[Array, ...]:
    """Takes an array for each input that the node names."""
    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    ends = (
        map(helper.make_empty_tensor_value_info, filter(None, each)) for each in (feed, node.output)
    )
    graph = helper.make_graph([node], node.op_type, *ends)
    opsets = [helper.make_opsetid("", opset_version)]
    return run_model(helper.make_model(graph, opset_imports=opsets), feed, device)
