"""Chooses the inputs that a program takes as constants, which it may fold, fuse and pack."""

import copy
import operator

import torch
from torch import fx

from .recording import Record
from .slots import Slot, found

CONVOLUTION = torch.ops.aten.convolution.default
HELD = "_dynamo_static_input_type"  # Dynamo's mark on a tensor that a module holds.
# A matrix with more elements is read where it lies, which costs no more than its checksum would.
LARGEST_KEPT_MATRIX = 1 << 14


def is_parameter(node: fx.Node) -> bool:
    return isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def is_weight(node: fx.Node) -> bool:
    """Whether an input is a parameter or a buffer, or another tensor that a module holds."""
    return is_parameter(node) or HELD in node.meta.get("tensor_dict", {})


def with_weights_as_inputs(module: fx.GraphModule) -> tuple[fx.GraphModule, list[torch.Tensor]]:
    """A graph that first takes the tensors that this one holds, and those tensors.

    Dynamo leaves the weights in the graph while Inductor's freezing is set, for any back end.
    """
    graph, held = copy.deepcopy(module.graph), list[torch.Tensor]()
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(x := operator.attrgetter(node.target)(module), torch.Tensor):
            with graph.inserting_before():
                weight = graph.placeholder(f"held_{node.name}")
            weight.meta = {"example_value": x, "tensor_dict": {HELD: "guarded"}}
            node.replace_all_uses_with(weight)
            graph.erase_node(node)
            held.insert(0, x)
    return (fx.GraphModule(module, graph) if held else module), held


def kept_weights(records: list[Record]) -> set[fx.Node]:
    """The weights that programs take as constants. The others are read in each run."""
    calls = [call for record in records for call in record.calls or []]
    written = {x.storage for call in calls for x in call.written}
    filters: set[int] = set()  # The storages that convolutions' weights are made from.
    for call in reversed(calls):
        if call.operator is CONVOLUTION:
            filters.add(call.arguments[1].storage)
        elif any(x.storage in filters for x in found(Slot, call.result)):
            filters.update(x.storage for x in call.inputs)

    def pays(node: fx.Node, x: Slot) -> bool:
        if x.storage in filters:
            return True
        # A buffer of floats with several axes may be a state that each call replaces.
        is_steady = is_parameter(node) or len(x.shape) < 2 or not x.torch_dtype.is_floating_point
        return is_steady and (len(x.shape) != 2 or x.size <= LARGEST_KEPT_MATRIX)

    return {
        node
        for node, _, _, x in records
        if node.op == "placeholder" and isinstance(x, Slot) and is_weight(node)
        if x.is_dense and x.storage not in written and pays(node, x)
    }
