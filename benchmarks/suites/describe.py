"""Reads from an ONNX file what its manifest does not say: the inputs' shapes, and its kind."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx

from .. import cache
from .collect import Entry
from .model import Input, Model


def lengths(value: Any) -> list[int | None]:
    """A declared shape, with None for each free axis."""
    return [d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim]


def declared_input(value: Any, free: Sequence[int]) -> Input:
    """A free first axis gets 1. The other free axes take `free` in turn, whose last repeats."""
    sizes = iter(free)
    shape = [n or (next(sizes, free[-1]) if axis else 1) for axis, n in enumerate(lengths(value))]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return Input(value.name, shape, (-1, 1) if dtype.kind == "f" else (0, 2), dtype.name)


def batched(input: Input, value: Any, batch: int) -> Input:
    """The batch axis is the first free one, if its length is 1."""
    shape, declared = list(input.shape), lengths(value)
    if None in declared and shape[axis := declared.index(None)] == 1:
        shape[axis] = batch
    return input._replace(shape=shape)


def pin(graph: Any, inputs: list[Input]) -> None:
    """Declares the inputs' shapes, and drops the other shapes, which may contradict them."""
    del graph.input[:], graph.value_info[:]
    for input in inputs:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(input.array().dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(input.name, dtype, input.shape))
    for output in graph.output:
        for axis in output.type.tensor_type.shape.dim:
            axis.Clear()


def kind_of(proto: Any) -> str:
    """The kind of layer that has most of the multiplications."""
    graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    values = *graph.input, *graph.value_info, *graph.output
    shapes = {value.name: [n or 1 for n in lengths(value)] for value in values}
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    work: Counter[str] = Counter()
    products = 0
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose"):
            weight = shapes.get(node.input[1], [])
            image = shapes.get(node.output[0] if node.op_type == "Conv" else node.input[0], [])
            kind = {4: "dense", 5: "volume"}.get(len(weight), "other")
            grouped = any(field.name == "group" and field.i > 1 for field in node.attribute)
            if kind == "dense" and (grouped or math.prod(weight[2:]) == 1):
                kind = "light"
            work[kind] += math.prod(weight) * math.prod(image[2:])
        elif node.op_type in ("Gemm", "MatMul"):
            columns = shapes.get(node.output[0]) or [1]
            products += math.prod(shapes.get(node.input[0], [])) * columns[-1]
    # Among convolutions of images, a matrix product is a 1x1 layer.
    work["light" if work["light"] or work["dense"] else "other"] += products
    return max(work, key=work.__getitem__)


def describe(entry: Entry, batch: int, free: Sequence[int]) -> Model | None:
    """Returns None if the model cannot take such a batch."""
    proto = onnx.load(entry.path)
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    values = [value for value in graph.input if value.name not in weights]
    given = {input.name: input for input in entry.inputs}
    if unknown := given.keys() - {value.name for value in values}:
        raise ValueError(f"it has no input called {', '.join(sorted(unknown))}")
    single = [given.get(value.name) or declared_input(value, free) for value in values]
    inputs = [batched(input, value, batch) for input, value in zip(single, values, strict=True)]
    shapes = [input.shape for input in inputs]
    if batch > 1 and shapes == [list(input.shape) for input in single]:
        return None

    status = entry.path.stat()
    key = str(entry.path.resolve()), status.st_size, status.st_mtime_ns, inputs
    folder = cache.FOLDER / "converted" / f"{entry.path.stem}-{cache.digest(key)}"
    folder.mkdir(parents=True, exist_ok=True)
    pinned = entry.path
    if shapes != [lengths(value) for value in graph.input]:
        pin(graph, inputs)
        if not (pinned := folder / "pinned.onnx").exists():
            cache.write(pinned, proto.SerializeToString())
    outputs = [value.name for value in graph.output]
    kind, operators = entry.kind or kind_of(proto), {node.op_type for node in graph.node}
    return Model(entry.path, kind, inputs, outputs, operators, folder, pinned)
