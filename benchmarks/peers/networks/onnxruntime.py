"""ONNX Runtime on whole networks, with all its graph optimisations."""

from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ...models import MODELS, Shape, Step, folded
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
    "relu6": "Clip",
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
        if step.kind == "convolution":
            settings["group"] = step.groups
        elif step.kind == "relu6":
            arrays = [np.array(limit, np.float32) for limit in (0, 6)]
        elif step.kind == "doubling":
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


def onnx_model(name: str, shape: Shape) -> bytes:
    nodes: list[Any] = []
    constants: list[Any] = []
    add_nodes(folded(MODELS[name][0]()), "input", nodes, constants)
    return model_of(nodes, constants, [helper.make_opsetid("", 17)], shape)


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    session = Session(onnx_model(operator, a["input"].shape), threads)
    return {"ONNX Runtime": Contender(partial(session, a["input"]), lambda y: [y])}
