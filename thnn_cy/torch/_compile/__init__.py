"""The back end of `torch.compile`, which pyproject.toml names as an entry point.

    Dynamo's graph ─ record ─▶ ATen calls ─ partition ─▶ PyTorch's nodes, and segments of ours

- `recording.py`: runs the graph on fake tensors, to see each node's ATen calls and strides.
- `lowerings/`: spells ATen calls in the operators of `thnn_cy.graph`.
- `partition.py`: finds the runs of nodes that have lowerings, and puts a segment in their place.
- `weights.py`: chooses the inputs that are constants.
- `segment.py`: compiles and runs a segment, and notices when its weights change.
- `serving.py`: has the switch on for the rest, and for graphs that need gradients.

All of this is done for each set of input shapes, so nothing here sees a symbolic size.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ...graph.program import Arenas
from ...graph.runner import MOST_PROGRAMS
from .allowance import Allowance, Exhausted
from .partition import partitioned
from .recording import TensorType, can_record, is_plain, needs_gradients, record
from .serving import eagerly


def backend(module: fx.GraphModule, examples: Sequence[Any], **_: Any) -> Callable[..., Any]:
    """It ignores `mode` and `options`, which are Inductor's."""
    plain = all(is_plain(x) or isinstance(x, int | torch.SymInt) for x in examples)
    return CompiledGraph(module) if plain and can_record(module) else eagerly(module)


def is_float(node: fx.Node) -> bool:
    """Whether an input is a Python float, which Dynamo passes as a tensor."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False))


class CompiledGraph:
    """Keeps a plan for each of the latest sets of input types. Threads may share it."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module, self.eager = module, eagerly(module)
        inputs = module.graph.find_nodes(op="placeholder")
        self.floats = [i for i, node in enumerate(inputs) if is_float(node)]
        self.arenas, self.allowance = Arenas(), Allowance()
        self.plan_for = functools.lru_cache(MOST_PROGRAMS)(self.plan)

    def plan(self, signature: tuple[Any, ...], floats: tuple[str, ...]) -> Callable[..., Any]:
        self.allowance.spend()
        inputs = [TensorType(*x) if isinstance(x, tuple) else x for x in signature]
        if needs_gradients(self.module, inputs):
            return self.eager
        for position, digits in zip(self.floats, floats, strict=True):
            inputs[position] = inputs[position]._replace(item=float.fromhex(digits))
        records = record(self.module, inputs)
        return partitioned(self.module, records, self.arenas)

    def __call__(self, *inputs: Any) -> Any:
        # Dynamo's guards skip a weight whose module looks unchanged, as after `p.data = ...`.
        signature = [
            (x.shape, x.stride(), x.dtype, x.requires_grad) if isinstance(x, Tensor) else x
            for x in inputs
        ]
        floats = [float(inputs[position]).hex() for position in self.floats]
        self.allowance.earn()
        try:
            plan = self.plan_for(tuple(signature), tuple(floats))
        except Exhausted:
            plan = self.eager
        return plan(*inputs)
