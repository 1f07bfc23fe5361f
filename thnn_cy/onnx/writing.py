"""Writes an exported graph as an ONNX model. `exporting.py` has each operator's nodes."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from .. import __version__
from .._atomic import replacing
from ..graph.operators.portable import indexed_poolings
from ..graph.portable import Portable
from ..graph.sizes import Axis, Size
from ..graph.values import Value, constant

OPSET, IR_VERSION = 20, 9
LARGEST_FILE = (1 << 31) - (1 << 20)  # Protocol buffers end at 2 GiB, and the nodes need room too.
# ONNX Runtime has no float64 kernel for these.
FLOAT32_ONLY = frozenset(
    {"AveragePool", "Conv", "ConvTranspose", "Elu", "GlobalAveragePool", "GlobalMaxPool"}
    | {"InstanceNormalization", "LRN", "LSTM", "LeakyRelu", "PRelu", "RNN", "Resize", "Softplus"}
)
Operand = Value | str  # A string is the name of a tensor in the file.
Spelling = Callable[[Any, "Writer", Value], str]


@dataclass
class Length:
    """A vector of one integer that the file computes."""

    writer: "Writer"
    name: str

    def combined(self, operator: str, other: "Length | int") -> "Length":
        operand = other.name if isinstance(other, Length) else self.writer.integers([other])
        return Length(self.writer, self.writer.emit(operator, self.name, operand))

    def __add__(self, other: "Length | int") -> "Length":
        return self.combined("Add", other)

    def __mul__(self, other: "Length | int") -> "Length":
        return self.combined("Mul", other)

    def __floordiv__(self, other: int) -> "Length":
        """Div rounds towards zero, but no dividend of a `Size` is negative."""
        return self.combined("Div", other)


class Writer:
    """Builds one model. If `narrow`, it computes in float32 what the graph does in float64."""

    def __init__(self, portable: Portable, spell: Spelling, narrow: bool) -> None:
        self.portable, self.graph, self.narrow = portable, portable.graph, narrow
        self.nodes: list[Any] = []
        self.initializers: dict[str, np.ndarray[Any, Any]] = {}
        self.made: dict[Hashable, str] = {}  # So that nothing is stored or computed twice.
        self.taken: Counter[str] = Counter()
        self.names: dict[Value, str] = {}
        self.layer = "input"  # The name of the layer that is being written.
        # The values that do not depend on the input, as constants with their names for labels.
        self.known = {
            value: named(weight.array, weight.name) for value, weight in portable.weights.items()
        }

        self.indexed = indexed_poolings(self.graph)

        self.inputs = list(
            map(declaration, numbered("input", self.graph.inputs), self.graph.inputs)
        )
        for info, value in zip(self.inputs, self.graph.inputs, strict=True):
            self.names[value] = self.cast(info.name, value.dtype, self.dtype(value.dtype))
        for node in self.graph.nodes():
            self.layer = portable.layers[node.label] if node.label else self.layer
            operands = [self.constant(value) for value in node.inputs]
            if all(operands) and node.operator:
                label = max(operand.label for operand in operands if operand)
                self.known[node] = node.operator(*filter(None, operands))
                self.known[node].label = label
            else:
                self.names[node] = spell(node.operator, self, node)
        self.outputs = list(
            map(declaration, numbered("output", self.graph.outputs), self.graph.outputs)
        )
        self.name_outputs()

    def name_outputs(self) -> None:
        """An output that is also an input or another output takes a node of its own."""
        self.layer, renamed = "output", dict[str, str]()
        for info, value in zip(self.outputs, self.graph.outputs, strict=True):
            name = self.cast(self.name(value), self.dtype(value.dtype), value.dtype)
            if name in renamed or not any(name in node.output for node in self.nodes):
                self.nodes.append(helper.make_node("Identity", [name], [info.name], info.name))
            else:
                renamed[name] = info.name
        for names in (names for node in self.nodes for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]

    def dtype(self, dtype: DTypeLike) -> np.dtype[Any]:
        """The dtype that the file has in place of one of the graph's."""
        return np.dtype(np.float32 if self.narrow and dtype == np.float64 else dtype)

    def constant(self, value: Value) -> Value | None:
        return value if value.is_constant else self.known.get(value)

    def unique(self, name: str) -> str:
        self.taken[name] += 1
        return name if self.taken[name] == 1 else f"{name}_{self.taken[name] - 1}"

    def name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if not (value := self.constant(operand)):
            return self.names[operand]
        if (key := (value.label, value.token)) not in self.made:
            self.made[key] = name = self.unique(value.label or f"{self.layer}.constant")
            self.initializers[name] = np.asarray(value.array, self.dtype(value.dtype))
        return self.made[key]

    def array(self, elements: ArrayLike, dtype: DTypeLike) -> str:
        return self.name(constant(elements, dtype))

    def integers(self, numbers: Sequence[Any], like: Value | None = None) -> str:
        """A vector of them. A `Size` is read from the shape of `like` if it occurs there."""
        if not any(isinstance(n, Size) for n in numbers):
            return self.array(numbers, np.int64)
        parts = [
            self.length(n, like) if isinstance(n, Size) else self.integers([n]) for n in numbers
        ]
        return self.emit("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def length(self, size: Size, like: Value | None) -> str:
        def read(value: Value, axis: int) -> Length:
            return Length(self, self.emit("Shape", value, start=axis, end=axis + 1))

        def of_input(free: Axis) -> Length:
            return read(self.graph.inputs[free.input], free.axis)

        if like and (axis := size.place_in(like.shape)) is not None:
            return read(like, axis).name
        return size.computed(of_input).name

    def emit(self, operator: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node. Returns the name of its output, or a list if it has several."""
        names = list(map(self.name, inputs))
        if (key := (operator, *names, outputs, repr(attributes))) not in self.made:
            self.made[key] = name = self.unique(f"{self.layer}/{operator}")
            self.nodes.append(
                helper.make_node(operator, names, results(name, outputs), name, **attributes)
            )
        return results(self.made[key], outputs) if outputs > 1 else self.made[key]

    def cast(self, x: Operand, source: DTypeLike, target: np.dtype[Any]) -> str:
        if target == source:
            return self.name(x)
        return self.emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(target))

    def model(self) -> Any:
        if (size := sum(array.nbytes for array in self.initializers.values())) > LARGEST_FILE:
            raise ValueError(f"the weights take {size:,} bytes, and an ONNX file holds 2 GiB")
        graph = helper.make_graph(self.nodes, "network", self.inputs, self.outputs)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="thnn_cy",
            producer_version=__version__,
        )
        for name, array in self.initializers.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model


def named(array: ArrayLike, name: str) -> Value:
    value = constant(array)
    value.label = name
    return value


def results(name: str, count: int) -> list[str]:
    return [name, *(f"{name}:{position}" for position in range(1, count))]


def numbered(name: str, values: Sequence[Value]) -> list[str]:
    return [f"{name}_{i}" for i in range(len(values))] if values[1:] else [name]


def declaration(name: str, value: Value) -> Any:
    shape = [repr(n) if isinstance(n, Size) else int(n) for n in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def write(portable: Portable, spell: Spelling, path: str | os.PathLike[str]) -> None:
    writer = Writer(portable, spell, narrow=False)
    if any(node.op_type in FLOAT32_ONLY for node in writer.nodes):
        writer = Writer(portable, spell, narrow=True)
    contents = writer.model().SerializeToString()
    with replacing(path) as file:
        file.write(contents)
