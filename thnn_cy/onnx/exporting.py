"""Saves a network as an ONNX model: the standard nodes for each of the graph's operators."""

import math
import os
from functools import singledispatch
from typing import Any

import numpy as np
from onnx import numpy_helper

from ..graph.operators import portable
from ..graph.operators.convolution import Convolution, TransposedConvolution
from ..graph.operators.elementwise import Cast, Elementwise
from ..graph.operators.grid_sampling import GridSample
from ..graph.operators.indexing import Gather, Pad
from ..graph.operators.matmul import Matmul
from ..graph.operators.norms import LocalResponse
from ..graph.operators.pooling import Pool, Unpool
from ..graph.operators.rearranging import Broadcast, Concatenate, Reshape, Transpose
from ..graph.operators.reductions import Reduce, Softmax
from ..graph.operators.window import Window
from ..graph.portable import refusal
from ..graph.sizes import Size, extra_axis, same
from ..graph.values import Operator, Value
from ..nn._exporting import export
from ..nn._module import Module
from .folding import fold_batch_norms
from .writing import Length, Operand, Writer, write

END = np.iinfo(np.int64).max
FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "minimum": "Min",
    "maximum": "Max",
    "negative": "Neg",
    "absolute": "Abs",
    "rint": "Round",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "leaky": "PRelu",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "where": "Where",
}


def save(net: Module, path: str | os.PathLike[str], example: Any) -> None:
    write(fold_batch_norms(export(net, example)), spell, path)


@singledispatch
def spell(operator: Operator, writer: Writer, node: Value) -> str:
    """Emits a node's ONNX nodes, and returns the name of the result."""
    raise refusal(node.label, f"{operator.name} has no spelling in ONNX")


@spell.register
def elementwise(operator: Elementwise, writer: Writer, node: Value) -> str:
    x = node.inputs[0]
    match operator.function, node.inputs[-1].number:
        case "maximum", 0:
            return writer.emit("Relu", x)
        case "leaky", float(slope):
            return writer.emit("LeakyRelu", x, alpha=slope)
        case "elu", alpha:
            return writer.emit("Elu", x, alpha=alpha)
    return writer.emit(FUNCTIONS[operator.function], *node.inputs)


@spell.register
def clip(operator: portable.Clip, writer: Writer, node: Value) -> str:
    limits = (writer.array(limit, node.dtype) for limit in (operator.low, operator.high))
    return writer.emit("Clip", *node.inputs, *limits)


@spell.register
def cast(operator: Cast, writer: Writer, node: Value) -> str:
    (x,) = node.inputs
    return writer.cast(x, writer.dtype(x.dtype), writer.dtype(operator.dtype))


@spell.register
def surrogate(_: portable.Surrogate, writer: Writer, node: Value) -> str:
    return writer.name(node.inputs[0])


@spell.register
def dropout(operator: portable.Dropout, writer: Writer, node: Value) -> str:
    if operator.always:
        raise refusal(node.label, "it is random in inference too")
    return writer.name(node.inputs[0])


@spell.register
def mean_slope(operator: portable.RandomLeaky, writer: Writer, node: Value) -> str:
    return writer.emit("LeakyRelu", *node.inputs, alpha=(operator.lower + operator.upper) / 2)


def sliding(windows: tuple[Window, ...]) -> dict[str, Any]:
    kernel, stride, pad, pad_end, dilation = (list(map(int, n)) for n in zip(*windows, strict=True))
    dilations = {"dilations": dilation} if max(dilation) > 1 else {}
    return {"kernel_shape": kernel, "strides": stride, "pads": pad + pad_end} | dilations


@spell.register
def biased(operator: portable.Biased, writer: Writer, node: Value) -> str:
    """Each of these layers takes its bias as a third input."""
    return spell(operator.layer, writer, node)


@spell.register
def convolution(operator: Convolution, writer: Writer, node: Value) -> str:
    return writer.emit("Conv", *node.inputs, group=operator.groups, **sliding(operator.windows))


@spell.register
def transposed(operator: TransposedConvolution, writer: Writer, node: Value) -> str:
    settings: dict[str, Any] = sliding(operator.windows) | {"output_padding": operator.extra}
    return writer.emit("ConvTranspose", *node.inputs, group=operator.groups, **settings)


@spell.register
def linear(_: portable.Linear, writer: Writer, node: Value) -> str:
    x, weight, *bias = node.inputs
    if isinstance(weight.operator, Transpose):  # A tied weight is stored once.
        return writer.emit("Gemm", x, *weight.inputs, *bias)
    return writer.emit("Gemm", *node.inputs, transB=1)


@spell.register
def matmul(_: Matmul, writer: Writer, node: Value) -> str:
    return writer.emit("MatMul", *node.inputs)


@spell.register
def pool(operator: Pool, writer: Writer, node: Value) -> str:
    """Runtimes disagree about ceil mode's last window, so padding at the end stands for it."""
    (x,), windows = node.inputs, operator.windows
    rounds_up = portable.rounds_up(operator, x.shape)
    ceiled = tuple(window.ceiled() for window in windows) if rounds_up else windows
    if operator.kind in ("max", "argmax"):
        # ONNX Runtime wants less padding than the kernel has taps, which a dilation may exceed.
        fits = all(window.pad_end < window.kernel for window in ceiled)
        settings = sliding(ceiled) if fits else sliding(windows) | {"ceil_mode": 1}
        if portable.pooling_key(node) not in writer.indexed:
            return writer.emit("MaxPool", x, **settings)
        maxima, places = writer.emit("MaxPool", x, outputs=2, **settings)
        if operator.kind == "max":
            return maxima
        return writer.emit("Mod", places, writer.integers([math.prod(x.shape[2:])]))
    counts_padding = operator.kind == "padded mean" and any(window.pad for window in windows)
    source: Operand = x
    if counts_padding and rounds_up:  # Only the padding that the layer has may count.
        widths = [0, 0, *(window.pad for window in windows)] * 2
        source, counts_padding = writer.emit("Pad", x, writer.integers(widths)), False
        ceiled = tuple(w._replace(pad=0, pad_end=w.pad_end - w.pad) for w in ceiled)
    settings = sliding(ceiled) | {"count_include_pad": int(counts_padding)}
    return writer.emit("AveragePool", source, **settings)


@spell.register
def unpool(_: Unpool, writer: Writer, node: Value) -> str:
    """Runtimes disagree about MaxUnpool's output sizes too."""
    x, indices = node.inputs
    zero = numpy_helper.from_array(np.zeros(1, writer.dtype(node.dtype)))
    zeros = writer.emit("ConstantOfShape", writer.integers(node.shape), value=zero)
    return writer.emit("ScatterElements", zeros, indices, x, axis=-1)


@spell.register
def adaptive_pool(operator: portable.AdaptivePool, writer: Writer, node: Value) -> str:
    (x,), name = node.inputs, "Max" if operator.kind == "max" else "Average"
    axes = list(zip(x.shape[2:], operator.size, strict=True))
    if max(operator.size) == 1:
        return writer.emit(f"Global{name}Pool", x)
    if not any(isinstance(length, Size) or length % count for length, count in axes):
        windows = tuple(Window(length // count, length // count) for length, count in axes)
        return writer.emit(f"{name}Pool", x, **sliding(windows))
    y = writer.name(x)
    for axis, (length, count) in enumerate(axes, 2):
        y = pooled_by_gathering(writer, node, y, axis, writer.integers([length], x), count)
    return y


def pooled_by_gathering(
    writer: Writer, node: Value, x: str, axis: int, length: str, count: int
) -> str:
    """Gathers as many taps as the longest window has. A shorter one repeats its last."""
    assert isinstance(node.operator, portable.AdaptivePool)
    emit, total = writer.emit, Length(writer, length)
    numbers = Length(writer, writer.array(np.arange(count)[:, None], np.int64))
    starts, lasts = numbers * total // count, ((numbers + 1) * total + -1) // count
    zero, one = (writer.array(n, np.int64) for n in (0, 1))
    longest = emit("Squeeze", (total // count + 2).name)
    taps = (starts + Length(writer, emit("Range", zero, longest, one))).name
    windows = emit("Gather", x, emit("Min", taps, lasts.name), axis=axis)
    along = writer.integers([axis + 1])
    if node.operator.kind == "max":
        return emit("ReduceMax", windows, along, keepdims=0)
    trailing = [1] * (node.ndim - 1 - axis)
    counted = emit("LessOrEqual", taps, lasts.name)
    counted = emit("Reshape", counted, writer.integers([count, -1, *trailing]))
    terms = emit("Where", counted, windows, writer.array(0, node.dtype))
    ones = writer.cast(counted, bool, writer.dtype(node.dtype))
    counts = emit("ReduceSum", ones, writer.integers([1]), keepdims=0)
    return emit("Div", emit("ReduceSum", terms, along, keepdims=0), counts)


def scale_and_shift(writer: Writer, node: Value, given: list[Value]) -> list[Any]:
    """ONNX's normalisations always take both."""
    return given or [writer.array(np.full(node.shape[1], n), node.dtype) for n in (1, 0)]


@spell.register
def batch_norm(operator: portable.BatchNorm, writer: Writer, node: Value) -> str:
    x, mean, variance, *affine = node.inputs
    inputs = x, *scale_and_shift(writer, node, affine), mean, variance
    return writer.emit("BatchNormalization", *inputs, epsilon=float(operator.epsilon))


@spell.register
def instance_norm(operator: portable.InstanceNorm, writer: Writer, node: Value) -> str:
    x, *affine = node.inputs
    inputs = x, *scale_and_shift(writer, node, affine)
    return writer.emit("InstanceNormalization", *inputs, epsilon=float(operator.epsilon))


@spell.register
def local_response(operator: LocalResponse, writer: Writer, node: Value) -> str:
    alpha, beta, k = map(float, (operator.alpha, operator.beta, operator.k))
    return writer.emit("LRN", *node.inputs, size=operator.size, alpha=alpha, beta=beta, bias=k)


@spell.register
def reduction(operator: Reduce, writer: Writer, node: Value) -> str:
    name = f"Reduce{operator.kind.title()}"
    return writer.emit(name, *node.inputs, writer.integers(operator.axes))


@spell.register
def softmax(operator: Softmax, writer: Writer, node: Value) -> str:
    return writer.emit("Log" * operator.logarithm + "Softmax", *node.inputs, axis=operator.axis)


@spell.register
def resize(operator: portable.Resize, writer: Writer, node: Value) -> str:
    (x,) = node.inputs
    positions = "align_corners" if operator.align_corners else "half_pixel"
    settings: dict[str, Any] = {"coordinate_transformation_mode": positions}
    if operator.mode == "nearest":
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if isinstance(operator.target, int):
        target = [writer.array([1, 1, *[operator.target] * (x.ndim - 2)], np.float32)]
    else:
        target = ["", writer.integers(node.shape, x)]
    return writer.emit("Resize", x, "", *target, mode=operator.mode, **settings)


@spell.register
def grid_sample(operator: GridSample, writer: Writer, node: Value) -> str:
    settings: dict[str, Any] = {"mode": operator.mode, "padding_mode": operator.padding_mode}
    aligned = int(operator.align_corners)
    return writer.emit("GridSample", *node.inputs, **settings, align_corners=aligned)


@spell.register
def pixel_shuffle(operator: portable.PixelShuffle, writer: Writer, node: Value) -> str:
    return writer.emit("DepthToSpace", *node.inputs, blocksize=operator.factor, mode="CRD")


@spell.register
def embedding(operator: portable.Embedding, writer: Writer, node: Value) -> str:
    indices, table = node.inputs
    if operator.max_norm is not None and (known := writer.constant(table)):
        rows = known.array
        norms = np.linalg.norm(rows.astype(np.float64), operator.norm_type, 1, keepdims=True)
        scale = np.where(norms > operator.max_norm, operator.max_norm / (norms + 1e-7), 1)
        return writer.emit("Gather", writer.array(rows * scale, table.dtype), indices)
    return writer.emit("Gather", table, indices)


@spell.register
def recurrence(operator: portable.Recurrence, writer: Writer, node: Value) -> str:
    """ONNX Runtime takes only sequences that have the time first."""
    (x, *weights), hidden = node.inputs[:3], node.shape[2]
    gates = np.r_[tuple(operator.columns(hidden, "iofc"))]
    weight, bias = ((writer.constant(w) or w).array.T[gates] for w in weights)
    arrays = weight[:, :-hidden], weight[:, -hidden:], np.append(bias, np.zeros_like(bias))
    y = writer.emit(
        "LSTM" if operator.cell == "lstm" else "RNN",
        writer.emit("Transpose", x, perm=[1, 0, 2]),
        *(writer.array(array[None], node.dtype) for array in arrays),
        "",
        *(writer.emit("Unsqueeze", state, writer.integers([0])) for state in node.inputs[3:]),
        hidden_size=hidden,
    )
    return writer.emit("Transpose", writer.emit("Squeeze", y, writer.integers([1])), perm=[1, 0, 2])


@spell.register
def gather(operator: Gather, writer: Writer, node: Value) -> str:
    x, indices = node.inputs
    picks = writer.cast(indices, indices.dtype, np.dtype(np.int64))
    return writer.emit("Gather", x, picks, axis=operator.axis)


@spell.register
def pad(operator: Pad, writer: Writer, node: Value) -> str:
    before, after = zip(*operator.widths, strict=True)
    fill = [writer.array(operator.fill, node.dtype)] if operator.fill else []
    widths = writer.integers(before + after)
    return writer.emit("Pad", *node.inputs, widths, *fill, mode=operator.mode)


@spell.register
def reshape(_: Reshape, writer: Writer, node: Value) -> str:
    (x,) = node.inputs
    for name, longer, shorter in (("Squeeze", x, node), ("Unsqueeze", node, x)):
        if (axis := extra_axis(longer.shape, shorter.shape)) is not None:
            return writer.emit(name, x, writer.integers([axis]))
    # A 0 keeps the input's length, and a -1 takes what is left.
    shape = [
        0 if isinstance(n, Size) and axis < x.ndim and same(n, x.shape[axis]) else n
        for axis, n in enumerate(node.shape)
    ]
    if unknown := [axis for axis, n in enumerate(shape) if isinstance(n, Size)]:
        shape[unknown[-1]] = -1
    return writer.emit("Reshape", x, writer.integers(shape))


@spell.register
def transpose(operator: Transpose, writer: Writer, node: Value) -> str:
    return writer.emit("Transpose", *node.inputs, perm=operator.axes)


@spell.register
def sliced(operator: portable.Slices, writer: Writer, node: Value) -> str:
    (x,) = node.inputs
    axes, parts = zip(*operator.parts, strict=True)
    starts, stops = [p.start for p in parts], [END if p.stop is None else p.stop for p in parts]
    return writer.emit("Slice", x, *(writer.integers(n, x) for n in (starts, stops, axes)))


@spell.register
def broadcast(_: Broadcast, writer: Writer, node: Value) -> str:
    (x,) = node.inputs
    shape = [1 if same(n, m) else n for n, m in zip(node.shape, x.shape, strict=True)]
    return writer.emit("Expand", x, writer.integers(shape))


@spell.register
def concatenate(operator: Concatenate, writer: Writer, node: Value) -> str:
    return writer.emit("Concat", *node.inputs, axis=operator.axis)
