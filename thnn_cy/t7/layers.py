"""Layers that only come from files, where no `nn` class does quite the same."""

import math
from typing import Any

from .. import nn
from ..graph import values as graph
from ..graph.operators.elementwise import apply
from ..graph.operators.reductions import Softmax
from ..nn._layer import Layer
from ..nn._lowering import images
from ..nn._lowering.rules import lowers, reshape
from ..nn._poolings import VolumetricWindow
from ..nn._values import Array, Shaped, Value


class Standardize(Layer, fields="mean std", torch_name="thnn_cy.Standardize"):
    """(input - mean) / std, with a value for each plane of ([N,] C, H, W)."""

    _typed_by = "mean"

    def __init__(self, mean: Array, std: Array) -> None:
        self.mean, self.std = mean, std

    def _check_planes(self, input: Shaped) -> None:
        if input.ndim < 3 or self.mean.size not in (1, input.shape[-3]):
            raise ValueError(f"input has shape {input.shape}, expected {self.mean.size} planes")

    def updateOutput(self, input: Array) -> Value:
        self._check_planes(input)
        output = input - self.mean.reshape(-1, 1, 1)
        output /= self.std.reshape(-1, 1, 1)
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput / self.std.reshape(-1, 1, 1)


@lowers(Standardize)
def standardize(layer: Any, x: graph.Value, mean: graph.Value, std: graph.Value) -> graph.Value:
    layer._check_planes(x)
    centred = apply("subtract", x, reshape(mean, mean.size, 1, 1))
    return apply("divide", centred, reshape(std, std.size, 1, 1))


def _shape_of_rows(array: Shaped) -> tuple[int, int]:
    """A row for each sample. As in cudnn, ranks 1 and 3 have no batch axis."""
    samples, *sample = (1, *array.shape) if array.ndim in (1, 3) else array.shape
    return samples, math.prod(sample)


def _rows(array: Array) -> Array:
    return array.reshape(_shape_of_rows(array))


class SampleSoftMax(nn.SoftMax, fields="mode", torch_name="cudnn.SoftMax"):
    """SoftMax over all of a sample's elements."""

    mode = "CUDNN_SOFTMAX_MODE_INSTANCE"

    def updateOutput(self, input: Array) -> Value:
        return super().updateOutput(_rows(input)).reshape(input.shape)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return super().updateGradInput(_rows(input), _rows(gradOutput)).reshape(input.shape)


class SampleLogSoftMax(SampleSoftMax, operator="LogSoftMax", torch_name="cudnn.LogSoftMax"):
    """LogSoftMax over all of a sample's elements."""


@lowers(SampleSoftMax, SampleLogSoftMax)
def sample_soft_max(layer: Any, x: graph.Value) -> graph.Value:
    rows = reshape(x, *_shape_of_rows(x))
    return reshape(Softmax(1, isinstance(layer, SampleLogSoftMax))(rows), *x.shape)


class EveryWindow:
    """Refuses the sizes at which cudnn's ceil mode keeps a last window that `nn` drops."""

    def updateOutput(self: Any, input: Array) -> Value:
        output = super().updateOutput(input)  # type: ignore[misc]
        for axis, name in enumerate("WHT" if isinstance(self, VolumetricWindow) else "WH", 1):
            size, step, pad = (getattr(self, field + name) for field in ("k", "d", "pad"))
            windows = math.ceil((input.shape[-axis] + 2 * pad - size) / step) + 1
            if self.ceil_mode and windows != output.shape[-axis]:
                raise ValueError(
                    f"at an input of shape {input.shape}, cudnn adds a last window that holds no "
                    "input and has no defined value; use another size"
                )
        return output


class CudnnMax(EveryWindow, nn.SpatialMaxPooling, torch_name="cudnn.SpatialMaxPooling"):
    pass


class CudnnAverage(EveryWindow, nn.SpatialAveragePooling, torch_name="cudnn.SpatialAveragePooling"):
    pass


class CudnnMax3D(EveryWindow, nn.VolumetricMaxPooling, torch_name="cudnn.VolumetricMaxPooling"):
    pass


class CudnnAverage3D(
    EveryWindow, nn.VolumetricAveragePooling, torch_name="cudnn.VolumetricAveragePooling"
):
    pass


lowers(CudnnMax, CudnnMax3D)(images.max_pooling)
lowers(CudnnAverage, CudnnAverage3D)(images.average_pooling)

POOLINGS = CudnnMax, CudnnAverage, CudnnMax3D, CudnnAverage3D
CLASSES = Standardize, SampleSoftMax, SampleLogSoftMax, *POOLINGS
