"""Convolutions over one to three axes. A bias is a node of its own until a pass fuses it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..convolving import Layer, schedule_layer
from ..epilogue import Fusing
from ..schedule import Scheduler
from ..values import Type, Value
from ..views import Array, Shape
from .checks import check_images, float_dtype
from .window import Window


def check_weight(x: Value, weight: Value, windows: tuple[Window, ...], groups: int) -> None:
    check_images(x, len(windows))
    kernel = tuple(window.kernel for window in windows)
    if weight.shape[2:] != kernel or groups < 1 or weight.shape[0] % groups or not weight.size:
        raise ValueError(f"weight has shape {weight.shape}, expected {groups} groups of {kernel}")


def check_planes(x: Value, expected: int) -> None:
    if x.shape[1] != expected:
        raise ValueError(f"input has {x.shape[1]} planes, but weight expects {expected}")


def taps(windows: tuple[Window, ...], tap: Shape, size: Shape) -> Any:
    """The index of what one tap of the kernel meets in a padded image."""
    return ..., *(window.tap(i, n) for window, i, n in zip(windows, tap, size, strict=True))


@dataclass(frozen=True)
class Convolution(Fusing):
    """The weight has the shape (outputs, inputs / groups, *kernel)."""

    windows: tuple[Window, ...]
    groups: int = 1

    def size(self, shape: Shape) -> Shape:
        return tuple(window.outputs(n) for window, n in zip(self.windows, shape[2:], strict=True))

    def infer_plain(self, x: Value, weight: Value) -> Type:
        check_weight(x, weight, self.windows, self.groups)
        check_planes(x, weight.shape[1] * self.groups)
        return Type((x.shape[0], weight.shape[0], *self.size(x.shape)), float_dtype(x, weight))

    def evaluate_plain(self, x: Array, weight: Array) -> Array:
        size, grouped = self.size(x.shape), (len(x), self.groups, weight.shape[1], -1)
        x = np.pad(x, [(0, 0), (0, 0), *((w.pad, w.pad_end) for w in self.windows)])
        y = np.zeros((len(x), len(weight), *size), x.dtype)
        for tap in np.ndindex(weight.shape[2:]):
            filters = weight[..., *tap].reshape(self.groups, -1, weight.shape[1])
            y += (filters @ x[taps(self.windows, tap, size)].reshape(grouped)).reshape(y.shape)
        return y

    def multiply_adds(self, *inputs: Value) -> int:
        x, weight = inputs[:2]
        return x.shape[0] * math.prod(self.size(x.shape)) * weight.size

    def layer(self, weight: Value) -> Layer:
        return Layer(weight, self.epilogue, self.windows, self.groups)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        return schedule_layer(scheduler, node, self.layer(node.inputs[1]))


@dataclass(frozen=True)
class TransposedConvolution(Fusing):
    """The weight has the shape (inputs, outputs / groups, *kernel).

    The windows' padding crops the result, after `extra` has lengthened the end of each axis.
    """

    windows: tuple[Window, ...]
    extra: tuple[int, ...]
    groups: int = 1

    def uncropped(self, shape: Shape) -> Shape:
        axes = zip(self.windows, shape[2:], self.extra, strict=True)
        return tuple((n - 1) * window.stride + window.reach + extra for window, n, extra in axes)

    def infer_plain(self, x: Value, weight: Value) -> Type:
        check_weight(x, weight, self.windows, self.groups)
        check_planes(x, weight.shape[0])
        for window in self.windows:
            window.check()
        axes = zip(self.windows, self.uncropped(x.shape), strict=True)
        size = tuple(n - window.pad - window.pad_end for window, n in axes)
        if min(size + x.shape[2:]) < 1 or min(self.extra) < 0:
            raise ValueError(f"input has shape {x.shape}, which leaves an output of size {size}")
        return Type((x.shape[0], weight.shape[1] * self.groups, *size), float_dtype(x, weight))

    def evaluate_plain(self, x: Array, weight: Array) -> Array:
        y = np.zeros((len(x), weight.shape[1] * self.groups, *self.uncropped(x.shape)), x.dtype)
        grouped = x.reshape(len(x), self.groups, len(weight) // self.groups, -1)
        for tap in np.ndindex(weight.shape[2:]):
            filters = weight[..., *tap].reshape(self.groups, -1, weight.shape[1]).mT
            reached = y[taps(self.windows, tap, x.shape[2:])]
            reached += (filters @ grouped).reshape(reached.shape)
        return y[..., *(slice(window.pad, -window.pad_end or None) for window in self.windows)]

    def multiply_adds(self, *inputs: Value) -> int:
        return inputs[0].size * math.prod(inputs[1].shape[1:])

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        layer = Layer(node.inputs[1], self.epilogue, self.windows, self.groups, self.extra)
        return schedule_layer(scheduler, node, layer)
