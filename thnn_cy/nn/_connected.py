"""Layers that are connected fully or by a table, and subsampling."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _functions as kernels
from ._layer import Weighted
from ._local import SpatialConvolutionLocal as SpatialConvolutionLocal  # Pickles name it here.
from ._values import Array, Value


class Linear(Weighted):
    """input @ weight.T + bias, for one sample or a batch."""

    def __init__(self, inputSize: int, outputSize: int, bias: bool = True) -> None:
        self._create((outputSize, inputSize), (outputSize,) if bias else None)

    def updateOutput(self, input: Array) -> Value:
        return kernels.Linear_updateOutput(input, None, self.weight, self.bias)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return kernels.Linear_updateGradInput(input, gradOutput, None, self.weight)

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        kernels.Linear_accGradParameters(
            input, gradOutput, None, None, self.bias, self.gradWeight, self.gradBias, None, scale
        )

    def _settings(self) -> list[str]:
        outputs, inputs = self.weight.shape
        return [f"{inputs} -> {outputs}", *["no bias"] * (self.bias is None)]


class SpatialConvolutionMap(
    Weighted,
    operator="SpatialConvolutionMap",
    scalars="connTable nInputPlane nOutputPlane dW dH",
    fields="kW kH",
    one_based="connTable",
):
    """A convolution with one filter for each (input plane, output plane) row of `conMatrix`."""

    def __init__(self, conMatrix: ArrayLike, kW: int, kH: int, dW: int = 1, dH: int = 1) -> None:
        self.connTable = np.array(conMatrix, np.float32)
        if self.connTable.shape[1:] != (2,):
            raise ValueError(f"conMatrix has shape {self.connTable.shape}, expected (K, 2)")
        self.nInputPlane, self.nOutputPlane = (int(n) + 1 for n in self.connTable.max(0))
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW, dH
        self._create((len(self.connTable), kH, kW), (self.nOutputPlane,))

    def _scalars(self) -> dict[str, Any]:
        table = self.connTable.astype(self.weight.dtype, copy=False)
        return super()._scalars() | {"connTable": table}

    def _fan_in(self) -> float:
        return float(self.weight.size / self.nOutputPlane)


class SpatialFullConvolutionMap(SpatialConvolutionMap, operator="SpatialFullConvolutionMap"):
    """SpatialConvolutionMap with transposed convolutions."""


class SpatialSubSampling(
    Weighted, operator="SpatialSubSampling", scalars="kW kH dW dH", fields="nInputPlane"
):
    """Each window's sum, times its plane's weight, plus its plane's bias."""

    def __init__(self, nInputPlane: int, kW: int, kH: int, dW: int = 1, dH: int = 1) -> None:
        self.nInputPlane, self.kW, self.kH, self.dW, self.dH = nInputPlane, kW, kH, dW, dH
        self._create((nInputPlane,), (nInputPlane,))

    def _fan_in(self) -> float:
        return self.kW * self.kH


class TemporalSubSampling(
    Weighted, operator="TemporalSubSampling", scalars="kW dW", fields="inputFrameSize"
):
    """The sum of `kW` frames, times each feature's weight, plus its bias."""

    def __init__(self, inputFrameSize: int, kW: int, dW: int = 1) -> None:
        self.inputFrameSize, self.kW, self.dW = inputFrameSize, kW, dW
        self._create((inputFrameSize,), (inputFrameSize,))

    def _fan_in(self) -> float:
        return self.kW
