"""Keras 2's conventions for locally connected layers: their padding, and their weights' layouts."""

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Size = int | Sequence[int]


def one_per_axis(name: str, size: Any, axes: int, least: int = 1) -> Shape:
    """An integer serves every axis. A sequence must have an item for each."""
    sizes = tuple(size) if isinstance(size, Sequence) else (size,) * axes
    if not all(isinstance(each, Integral) for each in sizes):
        raise TypeError(f"{name} is {size!r}, expected an integer or a sequence of {axes}")
    if len(sizes) != axes or min(sizes) < least:
        raise ValueError(
            f"{name} is {size!r}, expected an integer or a sequence of {axes}, of at least {least}"
        )
    return tuple(map(int, sizes))


def named_padding(name: str, padding: str, kernel: Shape) -> tuple[Shape, Shape]:
    """The padding before and after each axis.

    "same" centres window i on pixel i * stride, so an even kernel has more padding before the image
    than after it. Keras's convolutions and PyTorch's follow another rule.
    """
    if padding == "valid":
        return (0,) * len(kernel), (0,) * len(kernel)
    if padding == "same":
        return tuple(k // 2 for k in kernel), tuple((k - 1) // 2 for k in kernel)
    raise ValueError(f"{name}: padding is {padding!r}, expected 'valid' or 'same'")


def output_size(size: Shape, kernel: Shape, stride: Shape, before: Shape, after: Shape) -> Shape:
    axes = zip(size, kernel, stride, before, after, strict=True)
    return tuple((n + pad + pad_end - k) // d + 1 for n, k, d, pad, pad_end in axes)


class KerasLayer(NamedTuple):
    """`weight` is (*positions, O, I, *kernel) and `bias` is (O, *positions). Both are new."""

    inputs: int
    outputs: int
    size: Shape
    kernel: Shape
    stride: Shape
    weight: Array
    bias: Array | None


def read_layer(
    axes: int,
    kernel: ArrayLike,
    bias: ArrayLike | None,
    input_shape: Sequence[int],
    kernel_size: Size,
    strides: Size,
    padding: str,
    data_format: str,
    implementation: int | None,
) -> KerasLayer:
    """Converts the weights of a layer that was made with these arguments."""
    if data_format not in ("channels_last", "channels_first"):
        raise ValueError(
            f"from_keras: data_format is {data_format!r}, expected 'channels_last' or "
            "'channels_first'"
        )
    last = data_format == "channels_last"
    if np.shape(input_shape) != (axes + 1,):
        raise ValueError(
            f"from_keras: input_shape is {input_shape!r}, expected {axes + 1} sizes, without the "
            "batch"
        )
    shape = one_per_axis("from_keras: input_shape", list(input_shape), axes + 1)
    inputs, size = (shape[-1], shape[:-1]) if last else (shape[0], shape[1:])
    window = one_per_axis("from_keras: kernel_size", kernel_size, axes)
    stride = one_per_axis("from_keras: strides", strides, axes)
    before, after = named_padding("from_keras", padding, window)
    positions = output_size(size, window, stride, before, after)
    if min(positions) < 1:
        raise ValueError(f"from_keras: kernel_size is {window}, expected it to fit in {size}")

    given = np.asarray(kernel)
    if given.dtype.kind != "f":
        raise TypeError(f"from_keras: kernel is {given.dtype.name}, expected a floating-point type")
    dtype = np.float64 if given.itemsize >= 8 else np.float32
    found = {3: 1, 2 * axes + 2: 2, 1: 3}.get(given.ndim)
    if not found or implementation not in (None, found):
        raise ValueError(
            f"from_keras: kernel has shape {given.shape}, which is not that of implementation "
            f"{implementation or '1, 2 or 3'}"
        )
    if found == 1 and padding != "valid":
        raise ValueError("from_keras: padding is 'same', which implementation 1 does not have")
    # For each axis, the pixel under each position and tap, as part of a (*positions, *kernel) grid.
    grid = np.indices((*positions, *window), sparse=True)
    pixels = [grid[i] * stride[i] - before[i] + grid[axes + i] for i in range(axes)]
    geometry = Geometry(inputs, size, positions, window, pixels, last)
    weight = np.array(CONVERTERS[found](given, geometry), dtype, order="C")
    outputs = weight.shape[axes]

    if bias is not None:
        bias = np.asarray(bias)
        expect_shape("bias", bias, (*positions, outputs))
        # With channels first, Keras reshapes the bias rather than transposing it.
        planar = np.moveaxis(bias, -1, 0) if last else bias.reshape(outputs, *positions)
        bias = np.array(planar, dtype, order="C")
    return KerasLayer(inputs, outputs, size, window, stride, weight, bias)


class Geometry(NamedTuple):
    inputs: int
    size: Shape
    positions: Shape
    kernel: Shape
    pixels: list[Array]
    channels_last: bool

    @property
    def inside(self) -> Array:
        """Whether a weight meets a pixel, as (*positions, 1, 1, *kernel)."""
        mask = np.ones((*self.positions, *self.kernel), bool)
        for pixel, length in zip(self.pixels, self.size, strict=True):
            mask &= (pixel >= 0) & (pixel < length)
        return mask.reshape(*self.positions, 1, 1, *self.kernel)


def expect_shape(name: str, array: Array, shape: Shape) -> None:
    if array.shape != shape or not array.size:
        raise ValueError(f"from_keras: {name} has shape {array.shape}, expected {shape}")


def from_patches(kernel: Array, g: Geometry) -> Array:
    """Implementation 1 is (positions, patch, O), and a patch has the input's order of axes."""
    axes, outputs = len(g.size), max(kernel.shape[2], 1)
    expect_shape("kernel", kernel, (prod(g.positions), g.inputs * prod(g.kernel), outputs))
    filters = kernel.swapaxes(1, 2)
    if g.channels_last:
        return np.moveaxis(
            filters.reshape(*g.positions, outputs, *g.kernel, g.inputs), -1, axes + 1
        )
    return filters.reshape(*g.positions, outputs, g.inputs, *g.kernel)


def from_dense(kernel: Array, g: Geometry) -> Array:
    """Implementation 2 is (*input, *output), and holds unused numbers outside the windows."""
    axes = len(g.size)
    if g.channels_last:
        expect_shape("kernel", kernel, (*g.size, g.inputs, *g.positions, max(kernel.shape[-1], 1)))
        kernel = np.moveaxis(kernel, axes, -1)
    else:
        outputs = max(kernel.shape[axes + 1], 1)
        expect_shape("kernel", kernel, (g.inputs, *g.size, outputs, *g.positions))
        kernel = np.moveaxis(kernel, (axes + 1, 0), (-2, -1))
    pixels = (np.clip(pixel, 0, n - 1) for pixel, n in zip(g.pixels, g.size, strict=True))
    positions = np.indices((*g.positions, *(1,) * axes), sparse=True)[:axes]
    windows = kernel[*pixels, *positions]
    return np.where(g.inside, np.moveaxis(windows, (-2, -1), (axes, axes + 1)), 0)


def from_sparse(kernel: Array, g: Geometry) -> Array:
    """Implementation 3 lists the weights that meet a pixel, sorted by output and then by input."""
    axes, inside = len(g.size), g.inside
    per_output = g.inputs * int(inside.sum())
    if kernel.size % per_output or not kernel.size:
        raise ValueError(
            f"from_keras: kernel has shape {kernel.shape}, expected {per_output} weights for each "
            "filter"
        )
    weight = np.zeros((*g.positions, kernel.size // per_output, g.inputs, *g.kernel), kernel.dtype)
    move = (axes + 1, -1) if g.channels_last else (axes, 0)
    np.moveaxis(weight, *move)[np.moveaxis(np.broadcast_to(inside, weight.shape), *move)] = kernel
    return weight


CONVERTERS = {1: from_patches, 2: from_dense, 3: from_sparse}
