"""Turns a network into a PyTorch module: PyTorch's calls for each of the graph's operators."""

import operator as python
from functools import partial, singledispatch
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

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
from ..graph.sizes import extra_axis, same
from ..graph.values import Operator, Value
from ..nn._exporting import export, name_of
from ..nn._module import Module
from ..nn._values import each
from ._building import Builder


def without_pole(x: Any) -> Any:
    """The same values, but a 0 takes no gradient. That of a root would be infinite there."""
    return x.masked_fill(x == 0, 0)


def first_of(is_better: Any, a: Any, b: Any) -> Any:
    """Of equal elements the first takes the gradient, where `torch.maximum` would split it."""
    return torch.where(is_better(b, a) | b.isnan(), b, a)


FUNCTIONS: dict[str, Any] = {
    "add": python.add,
    "subtract": python.sub,
    "multiply": python.mul,
    "divide": python.truediv,
    "power": python.pow,
    "minimum": partial(first_of, python.lt),
    "maximum": partial(first_of, python.gt),
    "negative": python.neg,
    "absolute": torch.abs,
    "rint": torch.round,
    "sqrt": lambda x: torch.sqrt(without_pole(x)),
    "exp": torch.exp,
    "log": torch.log,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: functional.softplus(x, threshold=40),  # Past that it is x in float64.
    "leaky": lambda x, slope: torch.where(x > 0, x, x * slope),
    "elu": functional.elu,
    "less": python.lt,
    "less_equal": python.le,
    "where": torch.where,
}
INTERPOLATIONS = "linear", "bilinear", "trilinear"


def module_of(net: Module, example: Any) -> Any:
    def as_array(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return np.empty(x.shape, torch.empty(0, dtype=x.dtype, device="cpu").numpy().dtype)

    module = Builder(export(net, each(as_array, example)), spell).build().train(net.train)
    modes = {name_of(path): layer.train for path, layer in net.walk()}
    for name, part in module.named_modules():
        part.training = modes.get(name.rstrip("_"), net.train)
    return module


@singledispatch
def spell(operator: Operator, builder: Builder, node: Value) -> Any:
    """Makes a node's calls, and returns the proxy of the result."""
    raise refusal(node.label, f"{operator.name} has no spelling in PyTorch")


@spell.register
def elementwise(operator: Elementwise, builder: Builder, node: Value) -> Any:
    x, last = node.inputs[0], node.inputs[-1]
    number = builder[last] if last.is_constant and not last.ndim else None
    match operator.function, number:
        case "maximum", 0:
            return functional.relu(builder[x])
        case "maximum", float():
            return functional.threshold(builder[x], number, number)
        case "minimum", float():
            return builder[x].clamp(max=number)
        case "leaky", float():
            return functional.leaky_relu(builder[x], number)
        case "leaky", None if x.ndim > 1 and (slopes := builder.portable.owner(last)):
            y = builder.module(builder[x], partial(nn.PReLU, last.size), weight=slopes)
            if y is not None:
                return y
        case "power", float() if 0 < number < 1:
            return without_pole(builder[x]) ** number
    return FUNCTIONS[operator.function](*builder.inputs(node))


@spell.register
def clip(operator: portable.Clip, builder: Builder, node: Value) -> Any:
    return functional.hardtanh(*builder.inputs(node), operator.low, operator.high)


@spell.register
def cast(operator: Cast, builder: Builder, node: Value) -> Any:
    """A real dtype is that of an empty buffer, which `float()` and `double()` convert."""
    (x,), like = builder.inputs(node), torch.from_numpy(np.empty(0, operator.dtype))
    if not like.is_floating_point():
        return x.to(like.dtype)
    return x.type_as(builder.attribute(operator, f"{builder.layer}.like", lambda: like))


@spell.register
def surrogate(operator: portable.Surrogate, builder: Builder, node: Value) -> Any:
    y, x = builder.inputs(node)
    zero = (x - x.detach()).nan_to_num(0.0)
    return y.detach() + (zero if operator.factor == 1 else zero * operator.factor)


@spell.register
def dropout(operator: portable.Dropout, builder: Builder, node: Value) -> Any:
    (x,), suffix = builder.inputs(node), f"{operator.joint}d" if operator.joint else ""
    if operator.always:
        return getattr(functional, f"dropout{suffix}")(x, operator.p, True)
    return builder.module(x, partial(getattr(nn, f"Dropout{suffix}"), operator.p))


@spell.register
def random_slopes(operator: portable.RandomLeaky, builder: Builder, node: Value) -> Any:
    return builder.module(
        builder[node.inputs[0]], partial(nn.RReLU, operator.lower, operator.upper)
    )


def weighted(builder: Builder, node: Value, make: Any, function: Any) -> Any:
    """A layer is a submodule, unless its weights have to be rearranged on the way."""
    x, *parameters = node.inputs
    weights = dict(zip(("weight", "bias"), parameters, strict=False))
    y = builder.module(builder[x], partial(make, bias="bias" in weights), **weights)
    return function(*builder.inputs(node)) if y is None else y


def sliding(windows: tuple[Window, ...]) -> dict[str, tuple[int, ...]]:
    """Torch7's layers, like PyTorch's, pad both ends of an axis alike."""
    _, stride, pad, pad_end, dilation = zip(*windows, strict=True)
    assert pad == pad_end
    return {"stride": stride, "padding": pad, "dilation": dilation}


@spell.register
def biased(operator: portable.Biased, builder: Builder, node: Value) -> Any:
    """Each of these layers takes its bias as a third input."""
    return spell(operator.layer, builder, node)


@spell.register
def convolution(
    operator: Convolution | TransposedConvolution, builder: Builder, node: Value
) -> Any:
    settings: dict[str, Any] = sliding(operator.windows) | {"groups": operator.groups}
    names, (x, weight) = ("Conv", "conv"), node.inputs[:2]
    if isinstance(operator, TransposedConvolution):
        names, settings["output_padding"] = ("ConvTranspose", "conv_transpose"), operator.extra
    kind, function = (f"{name}{x.ndim - 2}d" for name in names)
    make = partial(getattr(nn, kind), x.shape[1], node.shape[1], weight.shape[2:], **settings)
    return weighted(builder, node, make, partial(getattr(functional, function), **settings))


@spell.register
def linear(_: portable.Linear, builder: Builder, node: Value) -> Any:
    outputs, inputs = node.inputs[1].shape
    return weighted(builder, node, partial(nn.Linear, inputs, outputs), functional.linear)


@spell.register
def matmul(_: Matmul, builder: Builder, node: Value) -> Any:
    return torch.matmul(*builder.inputs(node))


@spell.register
def pool(operator: Pool, builder: Builder, node: Value) -> Any:
    (x,), suffix = node.inputs, f"pool{len(operator.windows)}d"
    kernel, (stride, pad, dilation) = (
        [w.kernel for w in operator.windows],
        sliding(operator.windows).values(),
    )
    arguments, ceil_mode = (builder[x], kernel, stride, pad), portable.rounds_up(operator, x.shape)
    if operator.kind.endswith("max") and (key := portable.pooling_key(node)) in builder.indexed:
        if key not in builder.pooled:
            function = getattr(functional, f"max_{suffix}_with_indices")
            builder.pooled[key] = builder.call(function, *arguments, dilation, ceil_mode)
        return builder.pooled[key][int(operator.kind == "argmax")]
    if operator.kind == "max":
        return getattr(torch, f"max_{suffix}")(*arguments, dilation, ceil_mode)
    return getattr(functional, f"avg_{suffix}")(*arguments, ceil_mode, operator.kind != "mean")


@spell.register
def unpool(_: Unpool, builder: Builder, node: Value) -> Any:
    x, indices = builder.inputs(node)
    zeros = x.new_zeros([builder.length(n, node.inputs[0]) for n in node.shape])
    return zeros.scatter(-1, indices, x)


@spell.register
def adaptive_pool(operator: portable.AdaptivePool, builder: Builder, node: Value) -> Any:
    name = f"adaptive_{'max' if operator.kind == 'max' else 'avg'}_pool{len(operator.size)}d"
    return getattr(functional, name)(*builder.inputs(node), operator.size)


def normalization(
    builder: Builder, node: Value, kind: str, names: list[str], **settings: Any
) -> Any:
    x, *vectors = node.inputs
    weights = dict(zip([*names, "weight", "bias"], vectors, strict=False))
    module = getattr(nn, f"{kind}{max(1, x.ndim - 2)}d")
    y = builder.module(
        builder[x], partial(module, x.shape[1], affine="weight" in weights, **settings), **weights
    )
    if y is None:
        raise refusal(node.label, "its weights or statistics are only a part of a shared array")
    return y


@spell.register
def batch_norm(operator: portable.BatchNorm, builder: Builder, node: Value) -> Any:
    settings = {"eps": operator.epsilon, "momentum": operator.momentum}
    return normalization(builder, node, "BatchNorm", ["running_mean", "running_var"], **settings)


@spell.register
def instance_norm(operator: portable.InstanceNorm, builder: Builder, node: Value) -> Any:
    return normalization(builder, node, "InstanceNorm", [], eps=operator.epsilon)


@spell.register
def local_response(operator: LocalResponse, builder: Builder, node: Value) -> Any:
    settings = map(float, (operator.alpha, operator.beta, operator.k))
    return functional.local_response_norm(*builder.inputs(node), operator.size, *settings)


@spell.register
def reduction(operator: Reduce, builder: Builder, node: Value) -> Any:
    (x,), (axis,) = builder.inputs(node), operator.axes
    y = getattr(x, operator.kind)(axis, keepdim=True)
    return y[0] if operator.kind in ("max", "min") else y


@spell.register
def softmax(operator: Softmax, builder: Builder, node: Value) -> Any:
    function = torch.log_softmax if operator.logarithm else torch.softmax
    return function(*builder.inputs(node), operator.axis)


@spell.register
def resize(operator: portable.Resize, builder: Builder, node: Value) -> Any:
    target = operator.target
    settings: Any = {"scale_factor": float(target)} if isinstance(target, int) else {"size": target}
    if operator.mode == "linear":
        settings |= {"mode": INTERPOLATIONS[node.ndim - 3], "align_corners": operator.align_corners}
    return functional.interpolate(*builder.inputs(node), **settings)


@spell.register
def grid_sample(operator: GridSample, builder: Builder, node: Value) -> Any:
    mode = operator.mode if operator.mode == "nearest" else f"bi{operator.mode}"
    settings = mode, operator.padding_mode, bool(operator.align_corners)
    return functional.grid_sample(*builder.inputs(node), *settings)


@spell.register
def pixel_shuffle(operator: portable.PixelShuffle, builder: Builder, node: Value) -> Any:
    return torch.pixel_shuffle(*builder.inputs(node), operator.factor)


@spell.register
def embedding(operator: portable.Embedding, builder: Builder, node: Value) -> Any:
    (indices, table), settings = node.inputs, vars(operator)
    make = partial(
        nn.Embedding.from_pretrained, torch.empty(table.shape, device="meta"), **settings
    )
    y = builder.module(builder[indices], make, weight=table)
    return functional.embedding(*builder.inputs(node), **settings) if y is None else y


@spell.register
def recurrence(operator: portable.Recurrence, builder: Builder, node: Value) -> Any:
    (x, weight, bias, *given), hidden = builder.inputs(node), node.shape[2]
    gates = operator.columns(hidden, "ifco")
    weight, bias = (torch.cat([array[..., gate] for gate in gates], -1) for array in (weight, bias))
    matrices = (rows.t().contiguous() for rows in (weight[:-hidden], weight[-hidden:]))
    parameters = [*matrices, bias, torch.zeros_like(bias)]
    zeros = x.new_zeros((1, x.size(0), hidden))
    h0, c0, *_ = *(state.unsqueeze(0) for state in given), zeros, zeros
    function, states = (torch.lstm, [h0, c0]) if operator.cell == "lstm" else (torch.rnn_tanh, h0)
    # The flags mean biases, one layer, no dropout, trainable, one direction, and the batch first.
    return function(x, states, parameters, True, 1, 0.0, True, False, True)[0]


@spell.register
def gather(operator: Gather, builder: Builder, node: Value) -> Any:
    x, indices = builder.inputs(node)
    return x[(slice(None),) * operator.axis + (indices.long(),)]


@spell.register
def pad(operator: Pad, builder: Builder, node: Value) -> Any:
    (x,), widths = builder.inputs(node), [n for pair in reversed(operator.widths) for n in pair]
    if operator.mode == "constant":
        return functional.pad(x, widths, value=float(operator.fill))
    mode = {"edge": "replicate", "wrap": "circular"}.get(operator.mode, operator.mode)
    return functional.pad(x, widths[:-4], mode)


@spell.register
def reshape(_: Reshape, builder: Builder, node: Value) -> Any:
    (x,) = node.inputs
    if (axis := extra_axis(x.shape, node.shape)) is not None:
        return builder[x].squeeze(axis)
    if (axis := extra_axis(node.shape, x.shape)) is not None:
        return builder[x].unsqueeze(axis)
    if 0 < node.ndim < x.ndim and same(node.shape[:-1], x.shape[: node.ndim - 1]):
        return builder[x].flatten(node.ndim - 1)
    return builder[x].reshape([builder.length(n, x) for n in node.shape])


@spell.register
def transpose(operator: Transpose, builder: Builder, node: Value) -> Any:
    return builder[node.inputs[0]].permute(operator.axes)


@spell.register
def sliced(operator: portable.Slices, builder: Builder, node: Value) -> Any:
    (x,) = node.inputs
    subscript = [slice(None)] * x.ndim
    for axis, part in operator.parts:
        subscript[axis] = slice(builder.length(part.start, x), builder.length(part.stop, x))
    return builder[x][tuple(subscript)]


@spell.register
def broadcast(_: Broadcast, builder: Builder, node: Value) -> Any:
    (x,) = node.inputs
    lengths = zip(node.shape, x.shape, strict=True)
    return builder[x].expand([-1 if same(n, m) else builder.length(n, x) for n, m in lengths])


@spell.register
def concatenate(operator: Concatenate, builder: Builder, node: Value) -> Any:
    return torch.cat(builder.inputs(node), operator.axis)
