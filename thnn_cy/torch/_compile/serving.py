"""Runs with the switch on whatever stays in PyTorch, and its backward pass."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from .._switch import enable, served
from .slots import found

# The switch takes a moment to turn on, so only a graph that has one of these in a name gets it.
SERVED_WORDS = ["conv", "grid_sample", "interpolate", "norm", "pool", "upsample"]
SERVED_WORDS += ["gelu", "mish", "silu"]


def may_be_served(node: fx.Node) -> bool:
    """A submodule, or the body of a branch or of a custom function, may hold any operator."""
    if node.op == "call_module" or isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    return any(word in getattr(node.target, "__name__", "") for word in SERVED_WORDS)


def elements(node: fx.Node) -> float:
    """Those of its inputs and results, as Dynamo saw them. A size that may change has no bound."""
    examples = [each.meta.get("example_value") for each in (node, *node.all_input_nodes)]
    counts = [x.numel() for x in found(Tensor, examples)]
    return sum(count if isinstance(count, int) else math.inf for count in counts)


def serve_backward(_: Any) -> None:
    """Has the switch on for the rest of the backward pass that is running."""
    holder = enable()

    def finish() -> None:
        holder.__exit__()

    weakref.finalize(finish, holder.__exit__)  # A pass that fails drops its callbacks.
    torch.autograd.Variable._execution_engine.queue_callback(finish)


def eagerly(module: fx.GraphModule, least: int = 0) -> Callable[..., Any]:
    """Autograd records the eager operators, so gradients of any order are the switch's.

    The switch stays off if it could serve no more than `least` elements.
    """
    if sum(map(elements, filter(may_be_served, module.graph.nodes))) <= least:
        return module.forward
    forward = served(module.forward)

    def call(*inputs: Any) -> Any:
        outputs = forward(*inputs)
        with torch._C.DisableTorchFunction():
            for step in {y.grad_fn for y in found(Tensor, outputs)} - {None}:
                step.register_prehook(serve_backward)
        return outputs

    return call
