"""OpenVINO in float32 and in latency mode, with known shapes, and without copying its arrays."""

import openvino

from ...suites.model import Model
from . import Call


def load(model: Model, threads: int) -> Call:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 on a processor that has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it runs at most one thread on each core.
    }
    request = openvino.Core().compile_model(model.pinned, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
