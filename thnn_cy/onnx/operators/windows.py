"""Convolutions and pooling."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ...graph.building.layers import affine, pooled_length, trimmed
from ...graph.building.shapes import check_shape, reshaped
from ...graph.operators.checks import check_images, float_dtype
from ...graph.operators.convolution import Convolution, TransposedConvolution
from ...graph.operators.elementwise import apply
from ...graph.operators.indexing import Gather
from ...graph.operators.pooling import Pool, Unpool
from ...graph.operators.reductions import Reduce
from ...graph.operators.window import Window
from ...graph.values import Value, allow_constant, constant
from ...graph.views import Array, Shape
from .common import check_rank, sized
from .registry import Flag, Ints, operator

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]

LARGEST_SETTING = 1 << 24  # Of a window's kernel, stride, padding or dilation.
MOST_TAPS = 1 << 12  # Of a pooling window that has more taps than its input has elements.


def window_objections(*_: Any, kernel_shape: Ints = (), **others: Any) -> Iterator[str]:
    if len(kernel_shape) > 3:
        yield f"over {len(kernel_shape)} axes"
    lists = [kernel_shape, *(each for each in others.values() if isinstance(each, tuple))]
    if any(abs(setting) > LARGEST_SETTING for each in lists for setting in each):
        yield f"with a size past the limit of {LARGEST_SETTING}"


def convolution_objections(x: Any, weight: Array | None, *_: Any, **given: Any) -> Iterator[str]:
    kernel = {} if weight is None else {"kernel_shape": weight.shape[2:]}
    return window_objections(**(kernel | given))


def pooling_objections(
    x: Any, *, kernel_shape: Ints, pads: Ints = (), dilations: Ints = (), **others: Any
) -> Iterator[str]:
    yield from window_objections(
        kernel_shape=kernel_shape, pads=pads, dilations=dilations, **others
    )
    pairs = zip(kernel_shape, dilations or (1,) * len(kernel_shape), strict=False)
    reaches = [(kernel - 1) * dilation + 1 for kernel, dilation in pairs]
    is_padded = others.get("auto_pad", "") in ("NOTSET", "")
    if is_padded and any(pad >= reach for pad, reach in zip(pads, reaches * 2, strict=False)):
        yield "with padding as large as its kernel"


def given_windows(
    x: Value, kernel: Ints, strides: Ints, pads: Ints, dilations: Ints
) -> list[Window]:
    axes = len(kernel)
    if axes > 3:
        raise ValueError(f"a window over {axes} axes is not supported")
    check_images(x, axes)
    strides, dilations = sized("strides", strides, axes, 1), sized("dilations", dilations, axes, 1)
    pads = sized("pads", pads, 2 * axes, 0)
    windows = list(map(Window, kernel, strides, pads[:axes], pads[axes:], dilations))
    for window in windows:
        window.check()
        if window.reach > LARGEST_SETTING:
            raise ValueError(f"{window} reaches past the limit of {LARGEST_SETTING}")
    return windows


def padded_by(window: Window, total: int, auto_pad: AutoPad) -> Window:
    """Shares the padding between the two ends. Only SAME_UPPER puts an odd element at the end."""
    total = max(total, 0)
    pad = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return window._replace(pad=pad, pad_end=total - pad)


def auto_padded(x: Value, windows: list[Window], auto_pad: AutoPad) -> tuple[Window, ...]:
    if auto_pad == "VALID":
        return tuple(padded_by(window, 0, auto_pad) for window in windows)
    if auto_pad.startswith("SAME"):
        return tuple(
            padded_by(window, window.reach - 1 - (length - 1) % window.stride, auto_pad)
            for window, length in zip(windows, x.shape[2:], strict=True)
        )
    return tuple(windows)


@operator("Conv", objections=convolution_objections)
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    windows = given_windows(x, kernel_shape or weight.shape[2:], strides, pads, dilations)
    return affine(Convolution(auto_padded(x, windows, auto_pad), group)(x, weight), None, bias)


@operator("ConvTranspose", objections=convolution_objections)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    windows = given_windows(x, kernel_shape or weight.shape[2:], strides, pads, dilations)
    extra = list(sized("output_padding", output_padding, len(windows), 0))
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = tuple(n * w.stride for n, w in zip(x.shape[2:], windows, strict=True))
    if output_shape:
        whole = TransposedConvolution(tuple(windows), tuple(extra)).uncropped(x.shape)
        for axis, length in enumerate(
            sized("output_shape", output_shape[-len(whole) :], len(whole))
        ):
            windows[axis] = padded_by(windows[axis], whole[axis] - length, auto_pad)
            extra[axis] += max(length - whole[axis], 0)
    elif auto_pad == "VALID":
        windows = [padded_by(window, 0, auto_pad) for window in windows]
    y = TransposedConvolution(tuple(windows), tuple(extra), group)(x, weight)
    return affine(y, None, bias)


def pooled(kind: Any, x: Value, given: list[Window], auto_pad: AutoPad, ceil_mode: Flag) -> Value:
    windows = auto_padded(x, given, auto_pad)
    if ceil_mode:
        windows = tuple(map(trimmed, windows, x.shape[2:]))
    kernel = tuple(window.kernel for window in windows)
    if math.prod(kernel) > max(math.prod(x.shape[2:]), MOST_TAPS):
        raise ValueError(f"the kernel {kernel} is far larger than the input, of shape {x.shape}")
    axes = zip(windows, x.shape[2:], strict=True)
    return Pool(kind, windows, tuple(pooled_length(w, n, ceil_mode) for w, n in axes))(x)


def counting(shape: Shape, step: int = 1, order: Literal["C", "F"] = "C") -> Value:
    allow_constant(shape, np.dtype(np.int64))
    return constant(step * np.arange(math.prod(shape), dtype=np.int64).reshape(shape, order=order))


@operator("MaxPool", most_outputs=2, objections=pooling_objections)
def max_pool(
    x: Value,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
    outputs: int,
) -> tuple[Value, ...]:
    windows = given_windows(x, kernel_shape, strides, pads, dilations)
    y = pooled("max", x, windows, auto_pad, ceil_mode)
    if outputs == 1:
        return (y,)
    # ONNX counts positions through the whole input, and the graph counts them in a plane.
    indices, plane = pooled("argmax", x, windows, auto_pad, ceil_mode), math.prod(x.shape[2:])
    if storage_order:
        indices = Gather(0)(reshaped(counting(x.shape[2:], order="F"), plane), indices)
    return y, apply("add", indices, counting(x.shape[:2] + (1,) * len(windows), plane))


@operator("AveragePool", objections=pooling_objections)
def average_pool(
    x: Value,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    float_dtype(x)
    windows = given_windows(x, kernel_shape, strides, pads, dilations)
    kind = "padded mean" if count_include_pad else "mean"
    y = pooled(kind, x, windows, auto_pad, ceil_mode)
    # ONNX's tests and ONNX Runtime disagree on what such a window is divided by.
    dilated = count_include_pad and max(dilations, default=1) > 1
    if dilated and ceil_mode and y.shape != pooled(kind, x, windows, auto_pad, 0).shape:
        raise ValueError("count_include_pad is not supported where a dilated window overhangs")
    return y


@operator("LpPool", objections=pooling_objections)
def lp_pool(
    x: Value,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    float_dtype(x)
    if p < 1:
        raise ValueError(f"p is {p}, expected 1 or more")
    windows = given_windows(x, kernel_shape, strides, pads, dilations)
    powers = apply("power", apply("absolute", x), p)
    return apply("power", pooled("sum", powers, windows, auto_pad, ceil_mode), 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(x: Value, /) -> Value:
    check_rank(x, 3)
    return Reduce("mean", tuple(range(2, x.ndim)))(x)


@operator("GlobalMaxPool")
def global_max_pool(x: Value, /) -> Value:
    check_rank(x, 3)
    return Reduce("max", tuple(range(2, x.ndim)))(x)


@operator("MaxUnpool", objections=window_objections)
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Ints = (),
    /,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_shape("indices", indices, x.shape)
    axes = zip(given_windows(x, kernel_shape, strides, pads, ()), x.shape[2:], strict=True)
    shape = x.shape[:2] + tuple((n - 1) * w.stride + w.kernel - w.pad - w.pad_end for w, n in axes)
    shape = sized("output_shape", output_shape or shape, x.ndim)
    return reshaped(
        Unpool(math.prod(shape))(reshaped(x, x.size), reshaped(indices, x.size)), *shape
    )
