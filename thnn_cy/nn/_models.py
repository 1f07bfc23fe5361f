"""Ready-made blocks, and the layers of OpenFace, fast-neural-style, texture_nets and waifu2x."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._activations import ReLU
from ._arithmetic import Max
from ._connected import Linear
from ._containers import Decorator, DepthConcat, Sequential
from ._convolutions import SpatialConvolution
from ._layer import Layer, TableLayer
from ._lp_pooling import SpatialLPPooling as SpatialLPPooling  # Saved pickles look for it here.
from ._module import Module
from ._normalization import SpatialBatchNormalization
from ._poolings import SpatialMaxPooling
from ._random import fill_uniform
from ._resizing import framed
from ._shapes import Identity, View
from ._sums import total
from ._tables import SelectTable
from ._values import Array, Shaped, Value, as_batch, each, expect_rank, expect_table


class Maxout(Sequential):
    """The greatest of `maxoutNumber` linear functions for each output, after any `preprocess`."""

    def __init__(
        self, inputSize: int, outputSize: int, maxoutNumber: int, preprocess: Module | None = None
    ) -> None:
        super().__init__(
            Linear(inputSize, outputSize * maxoutNumber),
            View(maxoutNumber, outputSize).setNumInputDims(1),
            *([] if preprocess is None else [preprocess]),
            Max(0, 2),
        )


class Inception(Decorator):
    """dpnn's module: columns side by side, each with a 1x1 convolution to `reduceSize[i]` planes.

    One column for each `kernelSize` goes on to `outputSize[i]` planes. The next pools first, and
    has no convolution if `reduceSize` has ended. The last, if `reduceSize` has one more, is bare.
    """

    def __init__(
        self,
        *,
        inputSize: int,
        outputSize: Sequence[int],
        reduceSize: Sequence[int | None],
        reduceStride: Sequence[int] = (),
        kernelSize: Sequence[int] = (5, 3),
        kernelStride: Sequence[int] = (),
        transfer: Module | None = None,
        pool: Module | None = None,
        batchNorm: bool = False,
        padding: bool = True,
    ) -> None:
        def stage(inputs: int, outputs: int, size: int, stride: int) -> list[Module]:
            pad = size // 2 if padding else 0
            return [
                SpatialConvolution(inputs, outputs, size, size, stride, stride, pad),
                *([SpatialBatchNormalization(outputs)] if batchNorm else []),
                (transfer or ReLU()).clone(),
            ]

        reductions, strides = dict(enumerate(reduceSize)), dict(enumerate(reduceStride))
        columns = DepthConcat(1)
        for i in range(len(kernelSize) + 2):
            layers = [pool or SpatialMaxPooling(3, 3, 1, 1)] if i == len(kernelSize) else []
            if planes := reductions.get(i):
                layers += stage(inputSize, planes, 1, strides.get(i, 1))
            if i < len(kernelSize):
                stride = kernelStride[i] if i < len(kernelStride) else 1
                layers += stage(planes or inputSize, outputSize[i], kernelSize[i], stride)
            if layers:
                columns.add(Sequential(*layers))
        super().__init__(columns)

    def updateOutput(self, input: Array) -> Value:
        output = super().updateOutput(as_batch(input, 4))
        return output if input.ndim == 4 else output[0]

    def _backward(self, input: Array, gradOutput: Array, scale: float | None, wanted: bool) -> Any:
        gradInput = super()._backward(input, as_batch(gradOutput, 4), scale, wanted)
        return gradInput.reshape(input.shape) if wanted else None


class ShaveImage(Layer, fields="size"):
    """Crops `size` pixels from each edge."""

    def __init__(self, size: int) -> None:
        self.size = size

    def updateOutput(self, input: Array) -> Value:
        return framed(input, *[-self.size] * 4)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return framed(gradOutput, *[self.size] * 4)


class TotalVariation(Identity, fields="strength", buffers="x_diff y_diff"):
    """Passes its input on, and adds the gradient of a penalty on differences between neighbours."""

    _takes = np.ndarray

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        gradInput = gradOutput.copy()
        for neighbours in (np.s_[..., :-1, 1:], np.s_[..., 1:, :-1]):
            step = self.strength * (input[..., :-1, :-1] - input[neighbours])
            gradInput[..., :-1, :-1] += step
            gradInput[neighbours] -= step
        return gradInput


class NoiseFill(Layer, fields="num_noise_channels mult"):
    """Replaces the last planes of (N, C, H, W) by uniform noise in [0, `mult`), in either mode."""

    mult = 1.0

    def __init__(self, num_noise_channels: int) -> None:
        self.num_noise_channels = num_noise_channels

    def _noisy(self, images: Array) -> Array:
        expect_rank(images, 4)
        if not 0 <= (count := self.num_noise_channels) <= (planes := images.shape[1]):
            raise ValueError(f"input has {planes} planes, of which {count} cannot be filled")
        return images[:, planes - count :]

    def updateOutput(self, input: Array) -> Value:
        fill_uniform(self._noisy(output := input.copy()), 0, self.mult)
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        self._noisy(gradInput := gradOutput.copy()).fill(0)
        return gradInput


class DepthExpand2x(Layer, torch_name="w2nn.DepthExpand2x"):
    """Doubles the sides of (N, 4*C, H, W). Each quarter of the planes fills one corner of 2x2."""

    def _planes(self, input: Shaped) -> int:
        expect_rank(input, 4)
        if input.shape[1] % 4:
            raise ValueError(f"input has {input.shape[1]} planes, expected a multiple of 4")
        return input.shape[1] // 4

    def updateOutput(self, input: Array) -> Value:
        planes, (batch, _, height, width) = self._planes(input), input.shape
        output = np.empty((batch, planes, 2 * height, 2 * width), input.dtype)
        for (y, x), quarter in zip(np.ndindex(2, 2), np.split(input, 4, 1), strict=True):
            output[..., y::2, x::2] = quarter
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return np.concatenate([gradOutput[..., y::2, x::2] for y, x in np.ndindex(2, 2)], 1)


class InplaceClip01(Layer, torch_name="w2nn.InplaceClip01"):
    """Clips to [0, 1] in place, and lets the whole gradient through."""

    inplace = True

    def updateOutput(self, input: Array) -> Value:
        return np.clip(input, 0, 1, out=self._target(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput


class ScaleTable(TableLayer, torch_name="w2nn.ScaleTable", buffers="scale grad_tmp"):
    """Multiplies each plane by its own factor, for [(N, C, H, W), (N, C, 1, 1)]."""

    def _factors(self, input: list[Array]) -> Array:
        expect_table(input, 2)
        expect_rank(input[0], 4)
        return input[1].reshape(*input[0].shape[:2], 1, 1)

    def updateOutput(self, input: list[Array]) -> Value:
        return np.multiply(input[0], self._factors(input), casting="equiv")

    def updateGradInput(self, input: list[Array], gradOutput: Array) -> Value:
        by_factor = total(gradOutput * input[0], 2, 3).reshape(input[1].shape)
        return [gradOutput * self._factors(input), by_factor]


class AuxiliaryLossTable(
    TableLayer,
    torch_name="w2nn.AuxiliaryLossTable",
    fields="i",
    one_based="i",
    buffers="output_tensor",
):
    """A whole list in training, and its item `i` when evaluating."""

    i = 0

    def __init__(self, i: int = 0) -> None:
        self.i = i

    def updateOutput(self, input: list[Value]) -> Value:
        self._saved = Identity() if self.train else SelectTable(self.i)
        return each(np.ndarray.copy, self._saved.updateOutput(input))

    def updateGradInput(self, input: list[Value], gradOutput: Value) -> Value:
        return self._recall().updateGradInput(input, gradOutput)
