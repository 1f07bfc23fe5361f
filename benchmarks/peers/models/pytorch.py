"""PyTorch, frozen by TorchScript, where a traced NAME.pt lies beside NAME.onnx."""

import warnings
from typing import Any

import torch

from ...suites.model import Model
from .. import Array
from ..pytorch import as_is, laid_out
from . import Call

warnings.simplefilter("ignore")  # TorchScript is deprecated.
torch.set_grad_enabled(False)


def warmed_up(model: Model, net: Any, threads: int, last: bool) -> Call:
    def call(inputs: dict[str, Array]) -> list[Array]:
        return as_is(net(*(laid_out(torch.from_numpy(x), last) for x in inputs.values())))

    torch.set_num_threads(threads)
    call(model.arrays())  # TorchScript profiles its first call, and optimises in its second.
    return call


def optimized(model: Model, threads: int) -> Call:
    """This keeps the weights and the activations in oneDNN's blocked layouts."""
    net = torch.jit.optimize_for_inference(torch.jit.load(model.torchscript).eval())
    return warmed_up(model, net, threads, last=False)


def channels_last(model: Model, threads: int) -> Call:
    net = torch.jit.load(model.torchscript).eval()
    for weight in net.parameters():
        weight.data = laid_out(weight.data, weight.ndim > 3)
    return warmed_up(model, torch.jit.freeze(net), threads, last=True)
