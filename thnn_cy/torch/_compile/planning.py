"""Makes a plan for each set of input types that one of Dynamo's graphs is called with."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C._dynamo.guards import TensorGuards

from ...graph.program import Arenas
from ...graph.runner import MOST_PROGRAMS
from .allowance import Allowance, Exhausted
from .partition import partitioned
from .recording import TensorType, can_record, is_plain, needs_gradients, record
from .serving import eagerly
from .weights import is_weight, with_weights_as_inputs


def compiled(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    lifted, held = with_weights_as_inputs(module)
    plain = all(is_plain(x) or isinstance(x, int | torch.SymInt) for x in (*held, *examples))
    if not (plain and can_record(module)):
        return eagerly(module)
    return functools.partial(CompiledGraph(lifted), *held)


def is_float(node: fx.Node) -> bool:
    """Whether an input is a Python float, which Dynamo passes as a tensor.

    It does the same with NumPy's arrays, and with the integers that `random` draws.
    """
    argument = node.meta.get("grapharg")
    if argument is None or argument.is_tensor or not argument.pass_arg_as_tensor:
        return False
    return node.meta["example_value"].is_floating_point()


def type_of(x: Any) -> Any:
    if isinstance(x, Tensor):
        return TensorType(x.shape, x.stride(), x.dtype, x.requires_grad)
    return x


class WeightTypes:
    """The types of a graph's weights, with a quick test of whether they still hold.

    Dynamo's own guards skip a weight whose module looks unchanged, as after `p.data = ...`.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        self.types = tuple(map(type_of, weights))
        self.hash = hash(self.types)
        self.fit = TensorGuards(*weights, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WeightTypes) and self.types == other.types


class CompiledGraph:
    """Keeps a plan for each of the latest sets of input types. Threads may share it."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module, self.eager = module, eagerly(module)
        inputs = module.graph.find_nodes(op="placeholder")
        self.is_weight = list(map(is_weight, inputs))
        self.others = [i for i, weight in enumerate(self.is_weight) if not weight]
        self.floats = [i for i, node in enumerate(inputs) if is_float(node)]
        self.weight_types: WeightTypes | None = None
        self.arenas, self.allowance = Arenas(), Allowance()
        self.plan_for = functools.lru_cache(MOST_PROGRAMS)(self.plan)

    def plan(
        self, weights: WeightTypes, others: tuple[Any, ...], floats: tuple[str, ...]
    ) -> Callable[..., Any]:
        self.allowance.spend()
        types = {True: iter(weights.types), False: iter(others)}
        inputs = [next(types[weight]) for weight in self.is_weight]
        if needs_gradients(self.module, inputs):
            return self.eager
        for position, digits in zip(self.floats, floats, strict=True):
            inputs[position] = inputs[position]._replace(item=float.fromhex(digits))
        return partitioned(self.module, record(self.module, inputs), self.arenas)

    def __call__(self, *inputs: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # Any input may carry a tangent.
            return self.eager(*inputs)
        weights, types = list(itertools.compress(inputs, self.is_weight)), self.weight_types
        if not (types and types.fit(*weights)):
            types = self.weight_types = WeightTypes(weights)
        others = [type_of(inputs[position]) for position in self.others]
        floats = [float(inputs[position]).hex() for position in self.floats]
        self.allowance.earn()
        try:
            plan = self.plan_for(types, tuple(others), tuple(floats))
        except Exhausted:
            plan = self.eager
        return plan(*inputs)
