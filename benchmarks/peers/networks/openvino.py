"""OpenVINO on whole networks, in float32 and in latency mode, from ONNX Runtime's model."""

from functools import partial

import openvino

from .. import Contender, Values
from .onnxruntime import onnx_model


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 on a processor that has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it runs at most one thread on each core.
    }
    core = openvino.Core()
    model = core.read_model(onnx_model(operator, a["input"].shape))
    compiled = core.compile_model(model, "CPU", settings)
    return {"OpenVINO": Contender(partial(compiled, a["input"]), lambda outputs: [outputs[0]])}
