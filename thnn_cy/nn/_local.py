"""Locally connected layers: convolutions with separate filters at each output position."""

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import ClassVar, Self

from numpy.typing import ArrayLike

from .._keras import Shape, Size, named_padding, output_size, read_layer
from ._layer import PLANAR, Weighted, given, window_settings
from ._values import Array


class ConvolutionLocal(Weighted):
    """The fields `padEndW` and its like hold the padding after the input, where that differs."""

    _letters: ClassVar[str]  # Torch7's names for the spatial axes, in memory order.
    padT = padW = padH = 0
    padEndT = padEndW = padEndH = None

    def _along(self, prefix: str) -> Shape:
        return tuple(getattr(self, prefix + axis) for axis in self._letters)

    def _set(self, prefix: str, sizes: Shape) -> None:
        for axis, size in zip(self._letters, sizes, strict=True):
            setattr(self, prefix + axis, size)

    def _set_window(self, padding: str | None, **sizes: Shape) -> Shape:
        """Checks and sets the fields i, k, d and pad of each axis. Returns the output's size."""
        name = type(self).__name__
        for prefix, values in sizes.items():
            for axis, value in zip(self._letters, values, strict=True):
                least = 0 if prefix == "pad" else 1
                if not isinstance(value, Integral):
                    raise TypeError(f"{name}: {prefix}{axis} is {value!r}, expected an integer")
                if value < least:
                    raise ValueError(f"{name}: {prefix}{axis} is {value}, expected {least} or more")
            sizes[prefix] = tuple(map(int, values))  # A narrow NumPy integer would overflow.
            self._set(prefix, sizes[prefix])
        before = after = sizes["pad"]
        if padding is not None:
            if any(before):
                raise ValueError(f"{name}: padding is {padding!r}, but its sizes are given too")
            before, after = named_padding(name, padding, sizes["k"])
            self._set("pad", before)
            if after != before:
                self._set("padEnd", after)
        positions = output_size(sizes["i"], sizes["k"], sizes["d"], before, after)
        for axis, count, n, k in zip(self._letters, positions, sizes["i"], sizes["k"], strict=True):
            if count < 1:
                raise ValueError(
                    f"{name}: k{axis} is {k}, expected it to fit in i{axis} = {n} with its padding"
                )
        self._set("o", positions)
        return positions

    def _adopt(self, weight: Array, bias: Array | None) -> Self:
        self._convert(weight.dtype)
        self.weight[...], self.bias[...] = weight, 0 if bias is None else bias
        return self

    def _planes(self) -> tuple[int, int]:
        return self.nInputPlane, self.nOutputPlane  # type: ignore[attr-defined]

    def _fan_in(self) -> float:
        return self._planes()[0] * prod(self._along("k"))

    def _settings(self) -> list[str]:
        axes = [axis for axis in "TWH" if axis in self._letters]
        size = "x".join(str(getattr(self, f"i{axis}")) for axis in axes)
        settings = ["{} -> {} on {}".format(*self._planes(), size), *window_settings(self)]
        ends = [getattr(self, f"padEnd{axis}") for axis in axes]
        return settings if None in ends else [*settings, f"end pad {'x'.join(map(str, ends))}"]


class TemporalConvolutionLocal(
    ConvolutionLocal,
    operator="TemporalConvolutionLocal",
    scalars="kW dW padW padEndW featFirst nInputFrame=iW",
    fields="inputFrameSize outputFrameSize oW",
):
    """A locally connected layer on ([N,] iW, features), or with `featFirst` ([N,] features, iW)."""

    _letters = "W"
    featFirst = False

    def __init__(
        self,
        inputFrameSize: int,
        outputFrameSize: int,
        iW: int,
        kW: int,
        dW: int = 1,
        padW: int = 0,
        featFirst: bool = False,
        *,
        padding: str | None = None,
    ) -> None:
        self.inputFrameSize, self.outputFrameSize = inputFrameSize, outputFrameSize
        self.featFirst = featFirst
        (oW,) = self._set_window(padding, i=(iW,), k=(kW,), d=(dW,), pad=(padW,))
        bias = (outputFrameSize, oW) if featFirst else (oW, outputFrameSize)
        self._create((oW, outputFrameSize, inputFrameSize, kW), bias)

    @classmethod
    def from_keras(
        cls,
        kernel: ArrayLike,
        bias: ArrayLike | None,
        input_shape: Sequence[int],
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        implementation: int | None = None,
    ) -> Self:
        """Keras 2's LocallyConnected1D with these weights and arguments, in its `data_format`."""
        settings = input_shape, kernel_size, strides, padding, data_format, implementation
        found = read_layer(1, kernel, bias, *settings)
        first = data_format == "channels_first"
        window = found.size[0], found.kernel[0], found.stride[0]
        layer = cls(found.inputs, found.outputs, *window, featFirst=first, padding=padding)
        return layer._adopt(
            found.weight, found.bias if first or found.bias is None else found.bias.T
        )

    def _planes(self) -> tuple[int, int]:
        return self.inputFrameSize, self.outputFrameSize


class SpatialConvolutionLocal(
    ConvolutionLocal,
    operator="SpatialConvolutionLocal",
    scalars=f"{PLANAR} padEndW padEndH inputWidth=iW inputHeight=iH outputWidth=oW outputHeight=oH",
    fields="nInputPlane nOutputPlane",
):
    """A convolution of `iW` by `iH` images, with separate filters at each output position."""

    _letters = "HW"

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        iW: int,
        iH: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
        *,
        padding: str | None = None,
    ) -> None:
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        pad = given(padH, padW), padW
        size = self._set_window(padding, i=(iH, iW), k=(kH, kW), d=(dH, dW), pad=pad)
        self._create((*size, nOutputPlane, nInputPlane, kH, kW), (nOutputPlane, *size))

    @classmethod
    def from_keras(
        cls,
        kernel: ArrayLike,
        bias: ArrayLike | None,
        input_shape: Sequence[int],
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        implementation: int | None = None,
    ) -> Self:
        """Keras 2's LocallyConnected2D with these weights and arguments, on planar images."""
        settings = input_shape, kernel_size, strides, padding, data_format, implementation
        found = read_layer(2, kernel, bias, *settings)
        (iH, iW), (kH, kW), (dH, dW) = found.size, found.kernel, found.stride
        layer = cls(found.inputs, found.outputs, iW, iH, kW, kH, dW, dH, padding=padding)
        return layer._adopt(found.weight, found.bias)


class VolumetricConvolutionLocal(
    ConvolutionLocal,
    operator="VolumetricConvolutionLocal",
    scalars=f"kT dT padT {PLANAR} padEndT padEndW padEndH "
    "inputDepth=iT inputWidth=iW inputHeight=iH",
    fields="nInputPlane nOutputPlane oT oW oH",
):
    """A locally connected layer on volumes. `padW` defaults to `padT`, and `padH` to `padW`."""

    _letters = "THW"

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        iT: int,
        iW: int,
        iH: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int = 1,
        dW: int = 1,
        dH: int = 1,
        padT: int = 0,
        padW: int | None = None,
        padH: int | None = None,
        *,
        padding: str | None = None,
    ) -> None:
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        padW = given(padW, padT)
        pad = padT, given(padH, padW), padW
        size = self._set_window(padding, i=(iT, iH, iW), k=(kT, kH, kW), d=(dT, dH, dW), pad=pad)
        self._create((*size, nOutputPlane, nInputPlane, kT, kH, kW), (nOutputPlane, *size))
