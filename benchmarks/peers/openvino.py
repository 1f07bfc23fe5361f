"""OpenVINO's convolution of volumes, with the weights packed when the model is compiled.

Its interface has no blocked layout, so it gets both plain ones, and any reordering is timed.
"""

from functools import partial
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from . import Contender, Values

LAYOUTS = {"OpenVINO": (0, 1, 2, 3, 4), "OpenVINO channels-last": (0, 2, 3, 4, 1)}


def request_for(model: Any, threads: int) -> Any:
    """Compiles a model, or the file at this path, in float32 and in latency mode."""
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 on a processor that has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it runs at most one thread on each core.
    }
    return openvino.Core().compile_model(model, "CPU", settings).create_infer_request()


def convolution(a: Values, order: tuple[int, ...], threads: int) -> Contender:
    """The input and the output have their axes in this order."""
    stride, pad = ([a[name + axis] for axis in "THW"] for name in ("d", "p"))
    x, back = np.ascontiguousarray(a["input"].transpose(order)), np.argsort(order)
    input = ops.parameter(x.shape, np.float32)
    sums = ops.convolution(ops.transpose(input, back), a["weight"], stride, pad, pad, [1, 1, 1])
    output = ops.transpose(ops.add(sums, a["bias"].reshape(1, -1, 1, 1, 1)), np.array(order))
    request = request_for(openvino.Model([output], [input]), threads)
    call = partial(request.infer, x, share_inputs=True, share_outputs=True)
    return Contender(call, lambda outputs: [outputs[0].transpose(back)])


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    return {name: convolution(a, order, threads) for name, order in LAYOUTS.items()}
