"""Builds a `torch.fx.GraphModule` from an exported graph."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from ..graph.operators.portable import indexed_poolings
from ..graph.portable import Portable
from ..graph.sizes import Size
from ..graph.values import Value
from ..nn._values import each

Spelling = Callable[[Any, "Builder", Value], Any]


class Builder:
    """The spellings compute on proxies, which record each call in the graph.

    A weight becomes a tensor when it is first needed, in the shape that is needed.
    """

    def __init__(self, portable: Portable, spell: Spelling) -> None:
        self.portable, self.spell = portable, spell
        self.root, self.graph = nn.Module(), fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.proxies: dict[Value, Any] = {}
        self.lengths: dict[str, Any] = {}  # The proxy of each `Size`, by its formula.
        self.tensors: dict[Value, torch.Tensor] = {}
        self.places: dict[Hashable, str] = {}  # Where the root holds each submodule and constant.
        self.indexed, self.pooled = indexed_poolings(portable.graph), dict[Hashable, Any]()
        self.layer = "0"  # The name of the layer that is being built.

    def build(self) -> Any:
        given = self.portable.input
        kind = list[torch.Tensor] if isinstance(given, list) else torch.Tensor
        is_nested = isinstance(given, list) and any(isinstance(item, list) for item in given)
        self.take(given, self.proxy(self.graph.placeholder("input", None if is_nested else kind)))
        for node in self.portable.graph.nodes():
            if not self.portable.owner(node):
                self.layer = self.portable.layers[node.label] if node.label else self.layer
                self.proxies[node] = self.spell(node.operator, self, node)
        outputs = [self[value].node for value in self.portable.graph.outputs]
        self.graph.output(each(outputs.__getitem__, self.portable.output))
        return fx.GraphModule(self.root, self.graph, "Network")

    def proxy(self, node: Any) -> Any:
        return fx.Proxy(node, self.tracer)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.tracer.create_proxy("call_function", function, arguments, {})

    def take(self, nesting: Any, given: Any) -> None:
        """Finds the graph's inputs in the argument, and refuses shapes that do not fit them."""
        if isinstance(nesting, list):
            for position, item in enumerate(nesting):
                self.take(item, self.call(operator.getitem, given, position))
            return
        self.proxies[nesting] = given
        message = f"expected an input of shape {nesting.shape}"
        self.call(torch._assert, given.dim() == nesting.ndim, message)
        for axis, length in enumerate(nesting.shape):
            if isinstance(length, Size):
                (free,) = length.axes()
                first = self.portable.graph.inputs[free.input]
                length = None if first is nesting else self[first].size(free.axis)
            if length is not None:
                self.call(torch._assert, given.size(axis) == length, message)

    def tensor(self, owner: Value, shape: Sequence[int]) -> Any:
        if owner not in self.tensors:
            _, array, learns = self.portable.weights[owner]
            tensor = torch.from_numpy(np.array(array, order="C").reshape(shape))
            self.tensors[owner] = nn.Parameter(tensor) if learns else tensor
        return self.tensors[owner]

    def attach(self, name: str, part: Any) -> str:
        """Puts a submodule or a tensor into the root, under this name unless that is taken."""
        *path, last = name.split(".")
        holder = self.root
        for step in path:
            if not hasattr(holder, step):
                holder.add_module(step, nn.Module())
            holder = getattr(holder, step)
        while hasattr(holder, last):
            last += "_"
        if isinstance(part, nn.Module | nn.Parameter):
            setattr(holder, last, part)
        else:
            holder.register_buffer(last, part)
        return ".".join([*path, last])

    def attribute(self, key: Hashable, name: str, make: Callable[[], Any]) -> Any:
        if key not in self.places:
            self.places[key] = self.attach(name, make())
        return self.proxy(self.graph.get_attr(self.places[key]))

    def __getitem__(self, value: Value) -> Any:
        """A value's proxy. A constant with no axes is a number, which suits any dtype."""
        if value.is_constant:
            if not value.ndim:  # The shortest decimal that rounds to it is what the layer had.
                return (
                    float(str(value.array[()])) if value.dtype.kind == "f" else value.array.item()
                )
            name, array = f"{self.layer}.constant", np.array(value.array, order="C")
            return self.attribute(value.token, name, lambda: torch.from_numpy(array))
        if owner := self.portable.owner(value):
            tensor = self.tensor(owner, self.portable.weights[owner].array.shape)
            stored = self.attribute(owner, self.portable.weights[owner].name, lambda: tensor)
            return stored if tensor.shape == value.shape else stored.reshape(value.shape)
        return self.proxies[value]

    def inputs(self, node: Value) -> list[Any]:
        return [self[value] for value in node.inputs]

    def length(self, size: Any, like: Value) -> Any:
        """A `Size` is read from the shape of `like` if it occurs there."""
        if not isinstance(size, Size):
            return size
        if (text := repr(size)) not in self.lengths:
            inputs, axis = self.portable.graph.inputs, size.place_in(like.shape)
            self.lengths[text] = (
                size.computed(lambda free: self[inputs[free.input]].size(free.axis))
                if axis is None
                else self[like].size(axis)
            )
        return self.lengths[text]

    def module(self, x: Any, make: Callable[[], Any], **weights: Value) -> Any:
        """Calls a submodule that holds these weights, or gives None if one is rearranged."""
        tensors = {}
        for field, value in weights.items():
            if not (owner := self.portable.owner(value)):
                return None
            tensors[field] = self.tensor(owner, value.shape)
            if tensors[field].shape != value.shape:
                return None
        # Layers that share all their weights are one submodule. Converting two to another dtype
        # would part their running statistics.
        key = repr(make), *(map(id, tensors.values()) if tensors else [self.layer])
        if key not in self.places:
            with torch.device("meta"):  # It takes no memory and no random numbers.
                module = make()
            for field, tensor in tensors.items():
                setattr(module, field, tensor)
            if getattr(module, "num_batches_tracked", None) is not None:
                module.num_batches_tracked = torch.tensor(0)
            self.places[key] = place = self.attach(self.layer, module)
            for field, value in weights.items():
                self.places.setdefault(self.portable.owner(value), f"{place}.{field}")
        return self.tracer.create_proxy("call_module", self.places[key], (x,), {})
