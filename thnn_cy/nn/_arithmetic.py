"""Layers that are one NumPy expression: pointwise functions, scales, shifts and reductions."""

from math import prod
from typing import Any, ClassVar

import numpy as np

from .. import _functions as kernels
from ._layer import Layer
from ._random import fill_uniform
from ._shapes import Identity, Sizes, shape_of
from ._sums import total
from ._values import Array, Shaped, Value, axis_of


class Exp(Layer):
    """exp(x)."""

    _reads_output = True

    def updateOutput(self, input: Array) -> Value:
        self._saved = np.exp(input)
        return self._saved

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * self._recall()


class Log(Layer):
    """log(x)."""

    def updateOutput(self, input: Array) -> Value:
        return np.log(input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput / input


class Power(Layer, fields="pow"):
    """x to the power `p`."""

    def __init__(self, p: float) -> None:
        self.pow = p

    def updateOutput(self, input: Array) -> Value:
        return input ** float(self.pow)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        power = float(self.pow)
        return gradOutput * power * input ** (power - 1 if power else 0)


class SoftSign(Layer):
    """x / (1 + abs(x))."""

    def updateOutput(self, input: Array) -> Value:
        return input / (1 + abs(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        divisor = 1 + abs(input)
        return gradOutput / divisor / divisor  # Its square may overflow.


class TanhShrink(Layer):
    """x - tanh(x)."""

    def updateOutput(self, input: Array) -> Value:
        self._saved = kernels.Tanh_updateOutput(input)
        if not abs(input).max(initial=0) < 0.5:
            return input - self._saved
        # The difference would cancel. Lambert's continued fraction says that
        # x / tanh(x) - 1 = x*x / (3 + x*x / (5 + ...)).
        squares, fraction = input * input, 0
        for odd in range(15, 1, -2):
            fraction = squares / (odd + fraction)
        return self._saved * fraction

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * self._recall() ** 2


class GradientReversal(Identity, fields="lambda"):
    """Passes its input on, and multiplies the gradient by -lam."""

    _takes = np.ndarray

    def __init__(self, lam: float = 1) -> None:
        setattr(self, "lambda", lam)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * -float(getattr(self, "lambda"))


class L1Penalty(Identity, fields="l1weight sizeAverage provideOutput"):
    """Passes its input on, and adds the gradient of l1weight * sum(abs(x)).

    Without `provideOutput` it gives that gradient alone.
    """

    _takes = np.ndarray
    sizeAverage, provideOutput = False, True

    def __init__(
        self, l1weight: float, sizeAverage: bool = False, provideOutput: bool = True
    ) -> None:
        self.l1weight, self.sizeAverage, self.provideOutput = l1weight, sizeAverage, provideOutput

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        penalty = np.sign(input) * (float(self.l1weight) / (input.size if self.sizeAverage else 1))
        return penalty + gradOutput if self.provideOutput else penalty


class MulConstant(Layer, fields="constant_scalar inplace"):
    """x * constant_scalar."""

    def __init__(self, constant_scalar: float, inplace: bool = False) -> None:
        self.constant_scalar, self.inplace = constant_scalar, inplace

    def updateOutput(self, input: Array) -> Value:
        return np.multiply(input, float(self.constant_scalar), out=self._target(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * float(self.constant_scalar)


class AddConstant(Layer, fields="constant_scalar inplace"):
    """x + constant_scalar, which may also be an array that spans the last axes."""

    def __init__(self, constant_scalar: float | Array, inplace: bool = False) -> None:
        self.constant_scalar, self.inplace = constant_scalar, inplace

    def updateOutput(self, input: Array) -> Value:
        constant = np.broadcast_to(np.asarray(self.constant_scalar, input.dtype), input.shape)
        return np.add(input, constant, out=self._target(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput


def _drawn(shape: tuple[int, ...]) -> Array:
    array = np.empty(shape, np.float32)
    fill_uniform(array, -(array.size**-0.5), array.size**-0.5)
    return array


def fitted(parameter: Array, input: Shaped) -> Array:
    """`parameter` in the input's rank. It spans all of it, its last axes, or each sample."""
    shape = (1,) * (input.ndim - parameter.ndim) + parameter.shape
    if len(shape) == input.ndim and all(
        n in (1, m) for n, m in zip(shape, input.shape, strict=True)
    ):
        return parameter.reshape(shape)
    if parameter.size == input.size:
        return parameter.reshape(input.shape)
    if parameter.size in (1, prod(input.shape[1:])):
        return parameter.reshape((1, *input.shape[1:]) if parameter.size > 1 else (1,) * input.ndim)
    raise ValueError(f"input has shape {input.shape}, which a parameter {parameter.shape} misfits")


def _accumulate(gradient: Array, terms: Array, scale: float) -> None:
    """Adds `terms` to the gradient of a parameter that `fitted` spread over them."""
    spread = tuple(axis for axis, n in enumerate(fitted(gradient, terms).shape) if n == 1)
    gradient += scale * total(terms, *spread, dtype=np.float64).reshape(gradient.shape)


class CMul(Layer, fields="size weight gradWeight", storages="size"):
    """x * weight. The weight has the shape `sizes`, and is repeated along its axes of length 1."""

    def __init__(self, *sizes: Sizes) -> None:
        self.size = shape_of(sizes)
        self.weight = _drawn(self.size)

    def updateOutput(self, input: Array) -> Value:
        return input * fitted(self.weight, input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput * fitted(self.weight, input)

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        _accumulate(self.gradWeight, input * gradOutput, scale)


class Mul(CMul):
    """x * weight, which is one number."""

    size = (1,)

    def __init__(self) -> None:
        super().__init__(1)


class Shift(Layer, fields="bias gradBias"):
    _typed_by = "bias"

    def updateOutput(self, input: Array) -> Value:
        return input + fitted(self.bias, input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        _accumulate(self.gradBias, gradOutput, scale)


class CAdd(Shift, fields="size", storages="size"):
    """x + bias. The bias has the shape `sizes`, and is repeated along its axes of length 1."""

    def __init__(self, *sizes: Sizes) -> None:
        self.size = shape_of(sizes)
        self.bias = _drawn(self.size)


class Add(Shift, fields="scalar"):
    """x + bias, which has a sample's size, or with `scalar` is one number."""

    scalar = False

    def __init__(self, inputSize: Sizes, scalar: bool = False) -> None:
        self.scalar = scalar
        self.bias = _drawn((1,) if scalar else shape_of([inputSize]))


class Reducing(Layer, fields="dimension nInputDims", one_based="dimension"):
    dimension = 0
    nInputDims: int | None = None

    def __init__(self, dimension: int = 0, nInputDims: int | None = None) -> None:
        self.dimension, self.nInputDims = dimension, nInputDims

    def _axis(self, input: Array) -> int:
        return axis_of(input, self.dimension, self.nInputDims)

    def _unsqueezed(self, input: Array, gradOutput: Array) -> Array:
        axis = self._axis(input)
        return gradOutput.reshape(*input.shape[:axis], 1, *input.shape[axis + 1 :])


class Sum(Reducing, fields="sizeAverage squeeze"):
    """The sum along `dimension`. A sample has `nInputDims` axes."""

    sizeAverage, squeeze = False, True

    def __init__(
        self,
        dimension: int = 0,
        nInputDims: int | None = None,
        sizeAverage: bool = False,
        squeeze: bool = True,
    ) -> None:
        super().__init__(dimension, nInputDims)
        self.sizeAverage, self.squeeze = sizeAverage, squeeze

    def updateOutput(self, input: Array) -> Value:
        axis, keep = self._axis(input), not self.squeeze or input.ndim == 1
        sums = total(input, axis, keepdims=keep, mean=self.sizeAverage, dtype=np.float64)
        return sums.astype(input.dtype, copy=False)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        divisor = input.shape[self._axis(input)] if self.sizeAverage else 1
        share = self._unsqueezed(input, gradOutput) / divisor
        return np.broadcast_to(share, input.shape).copy()


class Mean(Sum):
    """The mean along `dimension`. A sample has `nInputDims` axes."""

    sizeAverage = True

    def __init__(
        self, dimension: int = 0, nInputDims: int | None = None, squeeze: bool = True
    ) -> None:
        super().__init__(dimension, nInputDims, True, squeeze)


class Max(Reducing):
    """The greatest value along `dimension`. A sample has `nInputDims` axes."""

    _find: ClassVar[Any] = staticmethod(np.argmax)

    def updateOutput(self, input: Array) -> Value:
        axis = self._axis(input)
        self._saved = self._find(input, axis, keepdims=True)
        output = np.take_along_axis(input, self._saved, axis)
        return output.squeeze(axis) if input.ndim > 1 else output

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        gradInput = np.zeros(input.shape, gradOutput.dtype)
        gradients = self._unsqueezed(input, gradOutput)
        np.put_along_axis(gradInput, self._recall(), gradients, self._axis(input))
        return gradInput


class Min(Max):
    """The least value along `dimension`. A sample has `nInputDims` axes."""

    _find = staticmethod(np.argmin)
