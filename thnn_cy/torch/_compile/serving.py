"""Runs with the switch on whatever stays in PyTorch, and its backward pass."""

import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from .._switch import enable, served
from .slots import found

# The switch takes a moment to turn on, so only a graph that has one of these in a name gets it.
SERVED_WORDS = "conv", "grid_sample", "interpolate", "norm", "pad", "pool", "upsample"


def may_be_served(node: fx.Node) -> bool:
    """A submodule or an attribute may hold any operator."""
    if node.op == "get_attr":
        return isinstance(
            operator.attrgetter(node.target)(node.graph.owning_module), torch.nn.Module
        )
    name = getattr(node.target, "__name__", "")
    return node.op == "call_module" or any(word in name for word in SERVED_WORDS)


def serve_backward(_: Any) -> None:
    """Has the switch on for the rest of the backward pass that is running."""
    holder = enable()

    def finish() -> None:
        holder.__exit__()

    weakref.finalize(finish, holder.__exit__)  # A pass that fails drops its callbacks.
    torch.autograd.Variable._execution_engine.queue_callback(finish)


def eagerly(module: fx.GraphModule) -> Callable[..., Any]:
    """Autograd records the eager operators, so gradients of any order are the switch's."""
    if not any(map(may_be_served, module.graph.nodes)):
        return module.forward
    forward = served(module.forward)

    def call(*inputs: Any) -> Any:
        outputs = forward(*inputs)
        with torch._C.DisableTorchFunction():
            for step in {y.grad_fn for y in found(Tensor, outputs)} - {None}:
                step.register_prehook(serve_backward)
        return outputs

    return call
