"""OpenVINO with known shapes, and without copying its arrays."""

from ...suites.model import Model
from ..openvino import request_for
from . import Call


def load(model: Model, threads: int) -> Call:
    request = request_for(model.pinned, threads)
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
