"""Layers that only come from files, where no `nn` class does quite the same."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._layer import Layer
from ..nn._values import Array, Value


class Standardize(Layer, fields="mean std", torch_name="thnn_cy.Standardize"):
    """(input - mean) / std, with a value for each plane of ([N,] C, H, W)."""

    _typed_by = "mean"

    def __init__(self, mean: Array, std: Array) -> None:
        self.mean, self.std = mean, std

    def updateOutput(self, input: Array) -> Value:
        if input.ndim < 3 or self.mean.size not in (1, input.shape[-3]):
            raise ValueError(f"input has shape {input.shape}, expected {self.mean.size} planes")
        output = input - self.mean.reshape(-1, 1, 1)
        output /= self.std.reshape(-1, 1, 1)
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput / self.std.reshape(-1, 1, 1)


def _rows(array: Array) -> Array:
    """A row for each sample. As in cudnn, ranks 1 and 3 have no batch axis."""
    return array.reshape(1 if array.ndim in (1, 3) else len(array), -1)


class SampleSoftMax(nn.SoftMax, fields="mode", torch_name="cudnn.SoftMax"):
    """SoftMax over all of a sample's elements."""

    mode = "CUDNN_SOFTMAX_MODE_INSTANCE"

    def updateOutput(self, input: Array) -> Value:
        return super().updateOutput(_rows(input)).reshape(input.shape)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return super().updateGradInput(_rows(input), _rows(gradOutput)).reshape(input.shape)


class SampleLogSoftMax(SampleSoftMax, operator="LogSoftMax", torch_name="cudnn.LogSoftMax"):
    """LogSoftMax over all of a sample's elements."""


def _expect_every_window(pooling: Any, input: Array, output: Array) -> Array:
    """In ceil mode cudnn keeps a last window that starts past the input, and `nn` may not."""
    for axis, name in ((-2, "H"), (-1, "W")):
        size, step, pad = (getattr(pooling, field + name) for field in ("k", "d", "pad"))
        windows = np.ceil((input.shape[axis] + 2 * pad - size) / step) + 1
        if pooling.ceil_mode and windows != output.shape[axis]:
            raise ValueError(
                f"at an input of shape {input.shape}, cudnn adds a last window that holds no "
                "input and has no defined value; use another size"
            )
    return output


class CudnnMaxPooling(nn.SpatialMaxPooling, torch_name="cudnn.SpatialMaxPooling"):
    """Refuses the sizes at which cudnn's output is larger than `nn`'s."""

    def updateOutput(self, input: Array) -> Value:
        return _expect_every_window(self, input, super().updateOutput(input))


class CudnnAveragePooling(nn.SpatialAveragePooling, torch_name="cudnn.SpatialAveragePooling"):
    """Refuses the sizes at which cudnn's output is larger than `nn`'s."""

    def updateOutput(self, input: Array) -> Value:
        return _expect_every_window(self, input, super().updateOutput(input))


CLASSES = Standardize, SampleSoftMax, SampleLogSoftMax, CudnnMaxPooling, CudnnAveragePooling
