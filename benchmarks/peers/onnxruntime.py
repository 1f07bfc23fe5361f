"""ONNX Runtime's convolution, with the weights packed when the session is made."""

import tempfile
from collections.abc import Iterable
from functools import partial
from typing import Any

import onnx
import onnxruntime
from onnx import helper, numpy_helper

from . import Array, Contender, Values


def model_of(nodes: list[Any], constants: Iterable[Any], opsets: Any, shape: Any = None) -> bytes:
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(nodes[0].input[0], onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [constant for constant in constants if any(constant.name in n.input for n in nodes)],
    )
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def session_of(model: bytes | str, threads: int, save_as: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.optimized_model_filepath = save_as
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Session:
    def __init__(self, model: bytes, threads: int) -> None:
        self.session = session_of(model, threads)
        self.input = self.session.get_inputs()[0].name

    def __call__(self, x: Array) -> Any:
        return self.session.run(None, {self.input: x})[0]


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    """The optimised graph reorders to blocks of planes and back; those two steps are not timed."""
    window = {"strides": [a["dH"], a["dW"]], "pads": [a["padH"], a["padW"]] * 2}
    node = helper.make_node("Conv", ["input", "weight", "bias"], ["output"], **window)
    constants = [numpy_helper.from_array(a[name], name) for name in ("weight", "bias")]
    model = model_of([node], constants, [helper.make_opsetid("", 17)], a["input"].shape)
    with tempfile.TemporaryDirectory() as folder:
        session_of(model, 1, save_as=f"{folder}/optimised.onnx")
        optimised = onnx.load(f"{folder}/optimised.onnx")

    def run(nodes: list[Any], threads: int = 1) -> Session:
        model = model_of(nodes, optimised.graph.initializer, optimised.opset_import)
        return Session(model, threads)

    nodes = list(optimised.graph.node)
    middle = [node.op_type for node in nodes].index("Conv")
    before, after = nodes[:middle], nodes[middle + 1 :]
    x = run(before)(a["input"]) if before else a["input"]
    call = partial(run([nodes[middle]], threads), x)
    return {"ONNX Runtime": Contender(call, lambda y: [run(after)(y) if after else y])}
