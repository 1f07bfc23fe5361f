"""ONNX Runtime on whole networks, with all its graph optimisations."""

from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ...models import MODELS, Step, folded
from .. import Contender, Values
from ..onnxruntime import Session, model_of

TYPES = {
    "convolution": "Conv",
    "doubling": "ConvTranspose",
    "linear": "Gemm",
    "instance": "InstanceNormalization",
    "pool": "MaxPool",
    "mean": "GlobalAveragePool",
    "reflect": "Pad",
    "relu": "Relu",
    "tanh": "Tanh",
    "flatten": "Flatten",
    "residual": "Add",
}


def add_nodes(steps: list[Step], x: str, nodes: list[Any], constants: list[Any]) -> str:
    """Returns the name of the last step's output."""
    for step in steps:
        inputs = [add_nodes(branch, x, nodes, constants) for branch in step.branches] or [x]
        arrays = [array for array in (step.weight, step.bias) if array is not None]
        settings: dict[str, Any] = {}
        if step.stride:
            settings = {"kernel_shape": step.kernel, "strides": step.stride, "pads": step.pad * 2}
        if step.kind == "doubling":
            settings["output_padding"] = [1, 1]
        elif step.kind == "linear":
            settings["transB"] = 1
        elif step.kind == "reflect":
            arrays, settings = [np.array((0, 0, *step.pad) * 2)], {"mode": "reflect"}
        for array in arrays:
            inputs.append(f"constant{len(constants)}")
            constants.append(numpy_helper.from_array(array, inputs[-1]))
        x = f"node{len(nodes)}"
        nodes.append(helper.make_node(TYPES[step.kind], inputs, [x], **settings))
    return x


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    nodes: list[Any] = []
    constants: list[Any] = []
    add_nodes(folded(MODELS[operator][0]()), "input", nodes, constants)
    model = model_of(nodes, constants, [helper.make_opsetid("", 17)], a["input"].shape)
    return {"ONNX Runtime": Contender(partial(Session(model, threads), a["input"]), lambda y: [y])}
