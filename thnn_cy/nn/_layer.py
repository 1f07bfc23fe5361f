"""Bases for the built-in layers that have no children."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from .. import _functions
from ._module import Module
from ._random import fill_uniform
from ._values import Array, Value, leaves

PLANAR = "kW kH dW dH padW padH"


class Layer(Module):
    """A layer that checks the kind and the dtype of its input."""

    _fresh = True
    _takes: ClassVar[type] = np.ndarray
    # The field whose dtype the input must have. Without that field it need only be real, and with
    # None here it may have any dtype.
    _typed_by: ClassVar[str | None] = "weight"

    def _check(self, input: Value, kind: type) -> None:
        if not issubclass(kind, self._takes):
            kinds = ("an array", "a list") if self._takes is list else ("a list", "an array")
            raise TypeError("input is {}, expected {}".format(*kinds))
        if self._typed_by:
            own = getattr(self, self._typed_by)
            if own is not None:
                expect_dtype(input, own)
            elif input.dtype.kind != "f":
                raise TypeError(f"input is {input.dtype.name}, expected float32 or float64")

    def _run(self, input: Value) -> Value:
        self._check(input, type(input))
        self.output = output = self.updateOutput(input)
        return output

    def _overwrites_input(self) -> bool:
        return self.inplace

    def _targets(self, input: Value) -> list[Array]:
        return leaves(input)[:1] if self.inplace else []

    def _inout(self, state: Array) -> Array:
        """For a kernel that updates `state` only in training, yet refuses a read-only array."""
        return state if self.train or state.flags.writeable else state.copy()

    def _target(self, input: Array) -> Array | None:
        """Where an elementwise result goes: over the input, or None for a new array."""
        return input if self.inplace and input.flags.writeable else None


class TableLayer(Layer):
    """A layer whose input is a list."""

    _takes = list
    _typed_by = None


def expect_dtype(input: Any, own: Array) -> None:
    if input.dtype.type is not own.dtype.type:
        raise TypeError(
            f"input is {input.dtype.name} but the layer is {own.dtype.name}: convert the input "
            f"with astype('{own.dtype.name}'), or the network with float() or double()"
        )


class Kernel(Layer):
    """A layer that is one operator.

    The class keyword `operator` names it, and `scalars` lists the fields that it takes: each as
    `field`, or as `argument=field` where the two names differ.
    """

    _forward_kernel: ClassVar[Callable[..., Any]]
    _input_kernel: ClassVar[Callable[..., Any]]
    _parameter_kernel: ClassVar[Callable[..., Any]]
    _keywords: ClassVar[list[tuple[str, str]]] = []

    def __init_subclass__(cls, operator: str = "", scalars: str = "", **names: str) -> None:
        if operator:
            for name, verb in (
                ("_forward_kernel", "updateOutput"),
                ("_input_kernel", "updateGradInput"),
                ("_parameter_kernel", "accGradParameters"),
            ):
                if function := getattr(_functions, f"{operator}_{verb}", None):
                    setattr(cls, name, staticmethod(function))
        if scalars:
            cls._keywords = [(s.split("=")[0], s.split("=")[-1]) for s in scalars.split()]
            names["fields"] = " ".join([names.get("fields", ""), *dict(cls._keywords).values()])
        super().__init_subclass__(**names)

    def _makes_gradient(self) -> bool:
        return True

    def _scalars(self) -> dict[str, Any]:
        return {keyword: getattr(self, field) for keyword, field in self._keywords}

    def updateOutput(self, input: Array) -> Value:
        return type(self)._forward_kernel(input, **self._scalars())

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(input, gradOutput, **self._scalars())


class Drawn(Layer, fields="weight bias gradWeight gradBias"):
    """A layer with a weight and a bias, which start uniform within 1 / sqrt(fan-in)."""

    def _create(self, weight: tuple[int, ...], bias: tuple[int, ...] | None) -> None:
        if min(weight) < 1:
            raise ValueError(f"{type(self).__name__}: the sizes give a weight of shape {weight}")
        self.weight = np.empty(weight, np.float32)
        self.bias = bias and np.empty(bias, np.float32)
        self.reset()

    def _fan_in(self) -> float:
        return float(self.weight[0].size)

    def reset(self, stdv: float | None = None) -> Self:
        """Draws new parameters, with the standard deviation `stdv` if that is given."""
        bound = self._fan_in() ** -0.5 if stdv is None else stdv * 3**0.5
        for array in (self.weight, self.bias):
            if array is not None:
                fill_uniform(array, -bound, bound)
        return self

    def noBias(self) -> Self:
        self.bias = self.gradBias = None
        return self


class Weighted(Kernel, Drawn):
    """An operator with a weight and a bias."""

    def updateOutput(self, input: Array) -> Value:
        return type(self)._forward_kernel(input, None, self.weight, self.bias, **self._scalars())

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(input, gradOutput, None, self.weight, **self._scalars())

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        type(self)._parameter_kernel(
            input, gradOutput, self.gradWeight, self.gradBias, scale=scale, **self._scalars()
        )


def given(value: int | None, default: int) -> int:
    return default if value is None else value


def window_settings(layer: Module) -> list[str]:
    """A window's size, stride, padding and so on, in the constructor's order of axes."""
    axes = [axis for axis in "TWH" if hasattr(layer, f"k{axis}")]
    settings = ["x".join(str(getattr(layer, f"k{axis}")) for axis in axes)]
    for label, prefix, plain in (
        ("stride", "d", 1),
        ("pad", "pad", 0),
        ("dilation", "dilation", 1),
        ("adj", "adj", 0),
    ):
        values = [getattr(layer, prefix + axis, plain) for axis in axes]
        if set(values) != {plain}:
            settings.append(f"{label} {'x'.join(map(str, values))}")
    return settings
