"""Activations that have kernels."""

import numpy as np

from .. import _functions as kernels
from ._layer import Kernel, Layer
from ._random import generator
from ._values import Array, Value


class InPlace(Kernel, fields="inplace"):
    """An activation that can overwrite its input, and whose gradient follows from the result."""

    def updateOutput(self, input: Array) -> Value:
        inplace = self.inplace and input.flags.writeable
        return type(self)._forward_kernel(input, inplace=inplace, **self._scalars())

    def _backward_in_place(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(input, gradOutput, inplace=True, **self._scalars())


class FromOutput(Kernel):
    """An activation whose backward kernel takes the output."""

    _reads_output = True

    def updateOutput(self, input: Array) -> Value:
        self._saved = super().updateOutput(input)
        return self._saved

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(input, gradOutput, None, self._recall(), **self._scalars())


class Threshold(InPlace, operator="Threshold", scalars="threshold val"):
    """x where x > th, and v elsewhere."""

    threshold: float = 1e-6
    val: float = 0

    def __init__(self, th: float = 1e-6, v: float = 0, ip: bool = False) -> None:
        self.threshold, self.val, self.inplace = th, v, ip


class ReLU(Threshold):
    """max(x, 0)."""

    threshold = 0

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 0, inplace)


class LeakyReLU(InPlace, operator="LeakyReLU", scalars="negval"):
    """x where x > 0, and negval * x elsewhere."""

    def __init__(self, negval: float = 0.01, inplace: bool = False) -> None:
        self.negval, self.inplace = negval, inplace and negval >= 0


class HardTanh(InPlace, operator="HardTanh", scalars="min_val max_val"):
    """x, clipped to a range."""

    min_val: float = -1
    max_val: float = 1

    def __init__(self, min_value: float = -1, max_value: float = 1, inplace: bool = False) -> None:
        if not min_value < max_value:
            raise ValueError(f"the range from {min_value} to {max_value} is empty")
        self.min_val, self.max_val, self.inplace = min_value, max_value, inplace


class Clamp(HardTanh):
    """HardTanh under another name."""


class ReLU6(HardTanh):
    """x, clipped to [0, 6]."""

    min_val, max_val = 0, 6

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 6, inplace)


class ELU(FromOutput, InPlace, operator="ELU", scalars="alpha"):
    """x where x > 0, and alpha * (exp(x) - 1) elsewhere."""

    alpha: float = 1

    def __init__(self, alpha: float = 1, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace


class RReLU(Layer, fields="lower upper inplace", buffers="noise"):
    """A LeakyReLU with random slopes in training, and their mean otherwise."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def updateOutput(self, input: Array) -> Value:
        inplace = self.inplace and input.flags.writeable
        output, noise = kernels.RReLU_updateOutput(
            input, None, None, self.lower, self.upper, self.train, inplace, generator
        )
        self._saved = noise, self.train
        return output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        noise, train = self._recall()
        return kernels.RReLU_updateGradInput(
            input, gradOutput, None, noise, self.lower, self.upper, train
        )


class PReLU(Layer, fields="nOutputPlane weight gradWeight"):
    """A LeakyReLU that learns its slope: one for all, or one for each of `nOutputPlane` planes."""

    nOutputPlane = 0

    def __init__(self, nOutputPlane: int = 0) -> None:
        self.nOutputPlane = nOutputPlane
        self.weight = np.full(nOutputPlane or 1, 0.25, np.float32)

    def updateOutput(self, input: Array) -> Value:
        return kernels.PReLU_updateOutput(input, None, self.weight, self.nOutputPlane)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        planes = self.nOutputPlane
        return kernels.PReLU_updateGradInput(input, gradOutput, None, self.weight, planes)

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        kernels.PReLU_accGradParameters(
            input, gradOutput, None, None, self.gradWeight, None, None, self.nOutputPlane, scale
        )


class HardShrink(Kernel, operator="HardShrink", scalars="lambda_=lambda"):
    """x where abs(x) > lam, and 0 elsewhere."""

    def __init__(self, lam: float = 0.5) -> None:
        setattr(self, "lambda", lam)


class SoftShrink(HardShrink, operator="SoftShrink"):
    """x moved toward 0 by lam, and no further."""


class Abs(Kernel, operator="Abs"):
    """abs(x)."""


class Square(Kernel, operator="Square"):
    """x * x."""


class Sqrt(FromOutput, operator="Sqrt", fields="eps"):
    """sqrt(x + eps)."""

    eps: float = 0

    def __init__(self, eps: float = 0) -> None:
        self.eps = eps

    def updateOutput(self, input: Array) -> Value:
        self._saved = kernels.Sqrt_updateOutput(input, None, self.eps)
        return self._saved


class Sigmoid(FromOutput, operator="Sigmoid"):
    """1 / (1 + exp(-x))."""


class Tanh(FromOutput, operator="Tanh"):
    """tanh(x)."""


class LogSigmoid(Kernel, operator="LogSigmoid", buffers="buffer"):
    """log(Sigmoid(x))."""


class SoftPlus(FromOutput, operator="SoftPlus", scalars="beta threshold"):
    """log(1 + exp(beta * x)) / beta."""

    beta: float = 1
    threshold: float = 20

    def __init__(self, beta: float = 1) -> None:
        self.beta = beta


class GatedLinearUnit(Kernel, operator="GatedLinear", fields="dim", one_based="dim"):
    """The first half along `dim`, times the Sigmoid of the second. `dim` defaults to the last."""

    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def _axis(self, input: Array) -> int:
        dim = -1 if self.dim is None else self.dim
        return dim + input.ndim if dim < 0 else dim

    def updateOutput(self, input: Array) -> Value:
        return kernels.GatedLinear_updateOutput(input, None, self._axis(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return kernels.GatedLinear_updateGradInput(input, gradOutput, None, self._axis(input))


class SoftMax(FromOutput, operator="SoftMax"):
    """exp(x), scaled to sum to 1: along axis 0 at ranks 1 and 3, and axis 1 at ranks 2 and 4."""


class LogSoftMax(FromOutput, operator="LogSoftMax"):
    """log(SoftMax(x))."""


class SpatialSoftMax(SoftMax):
    """SoftMax over the planes at each pixel."""


class SpatialLogSoftMax(LogSoftMax):
    """LogSoftMax over the planes at each pixel."""


class SoftMin(SoftMax):
    """SoftMax(-x)."""

    def updateOutput(self, input: Array) -> Value:
        return super().updateOutput(-input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return super().updateGradInput(input, -gradOutput)
