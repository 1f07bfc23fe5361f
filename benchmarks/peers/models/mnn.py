"""MNN at high precision, with known shapes, through each of its two interfaces."""

import sys
from typing import Any

import MNN
import numpy as np

from ...suites.model import Model
from .. import Array
from . import Call, run_converter

FILE = "model.mnn"
# The command `mnnconvert` would install a client that sends logs to MNN's makers.
CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def convert(model: Model, *options: object) -> None:
    files = "--framework", "ONNX", "--modelFile", model.pinned, "--MNNModel", FILE
    fastest = "--optimizePrefer", 2
    run_converter(
        [sys.executable, "-c", CONVERTER, *files, *fastest, *options], model.folder / FILE
    )


def narrowed(x: Array) -> Array:
    """MNN's integers have 32 bits."""
    return x if x.dtype == np.float32 else x.astype(np.int32, copy=False)


def module(model: Model, threads: int) -> Call:
    expr = MNN.expr
    settings = {"backend": "CPU", "precision": "high", "power": "high", "numThread": threads}
    net = MNN.nn.load_module_from_file(
        str(model.folder / FILE),
        [input.name for input in model.inputs],
        model.outputs,
        runtime_manager=MNN.nn.create_runtime_manager((settings,)),
        shape_mutable=False,
        rearrange=True,
        precision_mode=expr.PrecisionMode.High,
        thread_num=threads,
    )

    def variable(x: Array) -> Any:
        return expr.const(x, x.shape, expr.NCHW, expr.float if x.dtype.kind == "f" else expr.int)

    def call(inputs: dict[str, Array]) -> list[Array]:
        outputs = net.forward([variable(narrowed(x)) for x in inputs.values()])
        return [np.array(expr.convert(y, expr.NCHW).read()) for y in outputs]

    return call


def session(model: Model, threads: int) -> Call:
    net = MNN.Interpreter(str(model.folder / FILE))
    runner = net.createSession({"backend": "CPU", "precision": "high", "numThread": threads})
    sources = [net.getSessionInput(runner, input.name) for input in model.inputs]
    results = [net.getSessionOutput(runner, name) for name in model.outputs]

    def on_host(like: Any, *elements: Array) -> Any:
        layout = MNN.Tensor_DimensionType_Caffe
        return MNN.Tensor(like.getShape(), like.getDataType(), *elements, layout)

    targets = list(map(on_host, results))

    def call(inputs: dict[str, Array]) -> list[Array]:
        for source, x in zip(sources, inputs.values(), strict=True):
            source.copyFrom(on_host(source, narrowed(x)))
        net.runSession(runner)
        for result, target in zip(results, targets, strict=True):
            result.copyToHostTensor(target)
        return [target.getNumpyData() for target in targets]

    return call
