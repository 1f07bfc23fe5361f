"""Convolutions in one, two and three dimensions."""

from collections.abc import Callable
from math import prod
from typing import Any

from .._algorithm import Algorithm, use_convolution
from ._layer import PLANAR, Weighted, given, window_settings
from ._values import Array, Value

VOLUME = "dT dW dH pT=padT pW=padW pH=padH"


class Convolution(Weighted):
    """A layer that `useSpatialConvolutionMM` can give an algorithm."""

    algorithm: Algorithm | None = None
    nInputPlane: int
    nOutputPlane: int
    groups = 1
    dT = dW = dH = 1
    padT = padW = padH = 0

    def _with_algorithm(self, verb: Callable[..., Value], *arguments: Any) -> Value:
        if self.algorithm is None:
            return verb(*arguments)
        with use_convolution(self.algorithm):
            return verb(*arguments)

    def updateOutput(self, input: Array) -> Value:
        return self._with_algorithm(super().updateOutput, input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return self._with_algorithm(super().updateGradInput, input, gradOutput)

    def accGradParameters(self, input: Array, gradOutput: Array, scale: float = 1) -> None:
        self._with_algorithm(super().accGradParameters, input, gradOutput, scale)

    def _fan_in(self) -> float:
        taps: int = prod(getattr(self, f"k{axis}", 1) for axis in "TWH")
        return taps * self.nInputPlane / self.groups

    def _set_planes(self, nInputPlane: int, nOutputPlane: int, groups: int) -> None:
        if groups < 1 or nInputPlane % groups or nOutputPlane % groups:
            raise ValueError(f"{nInputPlane} -> {nOutputPlane} planes make no {groups} groups")
        self.nInputPlane, self.nOutputPlane, self.groups = nInputPlane, nOutputPlane, groups

    def _settings(self) -> list[str]:
        return [
            f"{self.nInputPlane} -> {self.nOutputPlane}",
            *window_settings(self),
            *[f"{self.groups} groups"] * (self.groups != 1),
            *["no bias"] * (self.bias is None),
        ]


class SpatialConvolution(
    Convolution,
    operator="SpatialConvolutionMM",
    scalars=f"{PLANAR} groups",
    fields="nInputPlane nOutputPlane",
):
    """2-D convolution. `padH` defaults to `padW`."""

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
        *,
        groups: int = 1,
    ) -> None:
        self._set_planes(nInputPlane, nOutputPlane, groups)
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW, dH
        self.padW, self.padH = padW, given(padH, padW)
        self._create(*self._shapes())

    def _shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        planes = self.nInputPlane // self.groups
        return (self.nOutputPlane, planes, self.kH, self.kW), (self.nOutputPlane,)


class SpatialConvolutionMM(SpatialConvolution):
    """SpatialConvolution with a 2-D weight."""

    def _shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (self.nOutputPlane, int(self._fan_in())), (self.nOutputPlane,)


class SpatialDepthWiseConvolution(
    SpatialConvolution, operator="SpatialDepthWiseConvolution", scalars=PLANAR
):
    """Filters each input plane alone, into `nOutputPlane` planes of its own."""

    def _shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        if self.groups != 1:
            raise ValueError(f"groups is {self.groups}, but a depthwise convolution takes none")
        planes = self.nOutputPlane, self.nInputPlane
        return (*planes, self.kH, self.kW), planes


class SpatialDilatedConvolution(
    SpatialConvolution,
    operator="SpatialDilatedConvolution",
    scalars=f"{PLANAR} dilationW dilationH groups",
):
    """2-D convolution whose taps lie a dilation apart."""

    dilationW = dilationH = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
        dilationW: int = 1,
        dilationH: int = 1,
        *,
        groups: int = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH, groups=groups)
        self.dilationW, self.dilationH = dilationW, dilationH


class SpatialFullConvolution(
    Convolution,
    operator="SpatialFullDilatedConvolution",
    scalars=f"{PLANAR} dilationW dilationH adjW adjH groups",
    fields="nInputPlane nOutputPlane",
):
    """Transposed 2-D convolution. An output axis has (n - 1)*d - 2*pad + k + adj positions."""

    adjW = adjH = 0
    dilationW = dilationH = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int = 0,
        adjW: int = 0,
        adjH: int = 0,
        *,
        dilationW: int = 1,
        dilationH: int = 1,
        groups: int = 1,
    ) -> None:
        self._set_planes(nInputPlane, nOutputPlane, groups)
        self.kW, self.kH, self.dW, self.dH, self.padW, self.padH = kW, kH, dW, dH, padW, padH
        self.adjW, self.adjH, self.dilationW, self.dilationH = adjW, adjH, dilationW, dilationH
        self._create((nInputPlane, nOutputPlane // groups, kH, kW), (nOutputPlane,))


class VolumetricConvolution(
    Convolution,
    operator="VolumetricConvolutionMM",
    scalars=f"kT kW kH {VOLUME} groups",
    fields="nInputPlane nOutputPlane",
):
    """3-D convolution. `padW` defaults to `padT`, and `padH` to `padW`."""

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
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
        groups: int = 1,
    ) -> None:
        self._set_planes(nInputPlane, nOutputPlane, groups)
        self.kT, self.kW, self.kH, self.dT, self.dW, self.dH = kT, kW, kH, dT, dW, dH
        self.padT, self.padW = padT, given(padW, padT)
        self.padH = given(padH, self.padW)
        self._create((nOutputPlane, nInputPlane // groups, kT, kH, kW), (nOutputPlane,))


class VolumetricDilatedConvolution(
    VolumetricConvolution,
    operator="VolumetricDilatedConvolution",
    scalars=f"kT dT padT {PLANAR} dilationT dilationW dilationH groups",
):
    """3-D convolution whose taps lie a dilation apart."""

    dilationT = dilationW = dilationH = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int = 1,
        dW: int = 1,
        dH: int = 1,
        padT: int = 0,
        padW: int | None = None,
        padH: int | None = None,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
        *,
        groups: int = 1,
    ) -> None:
        window: tuple[Any, ...] = kT, kW, kH, dT, dW, dH, padT, padW, padH
        super().__init__(nInputPlane, nOutputPlane, *window, groups=groups)
        self.dilationT, self.dilationW, self.dilationH = dilationT, dilationW, dilationH


class VolumetricFullConvolution(
    Convolution,
    operator="VolumetricFullDilatedConvolution",
    scalars=f"{VOLUME} dilationT dilationW dilationH aT=adjT aW=adjW aH=adjH groups",
    fields="nInputPlane nOutputPlane kT kW kH",
):
    """Transposed 3-D convolution."""

    adjT = adjW = adjH = 0
    dilationT = dilationW = dilationH = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int = 1,
        dW: int = 1,
        dH: int = 1,
        padT: int = 0,
        padW: int = 0,
        padH: int = 0,
        adjT: int = 0,
        adjW: int = 0,
        adjH: int = 0,
        *,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
        groups: int = 1,
    ) -> None:
        self._set_planes(nInputPlane, nOutputPlane, groups)
        self.kT, self.kW, self.kH, self.dT, self.dW, self.dH = kT, kW, kH, dT, dW, dH
        self.padT, self.padW, self.padH = padT, padW, padH
        self.adjT, self.adjW, self.adjH = adjT, adjW, adjH
        self.dilationT, self.dilationW, self.dilationH = dilationT, dilationW, dilationH
        self._create((nInputPlane, nOutputPlane // groups, kT, kH, kW), (nOutputPlane,))


class TemporalConvolution(
    Convolution,
    operator="TemporalConvolution",
    scalars="kW dW",
    fields="inputFrameSize outputFrameSize",
):
    """1-D convolution over ([N,] frames, features)."""

    def __init__(self, inputFrameSize: int, outputFrameSize: int, kW: int, dW: int = 1) -> None:
        self.inputFrameSize, self.outputFrameSize = inputFrameSize, outputFrameSize
        self.kW, self.dW = kW, dW
        self._create((outputFrameSize, inputFrameSize * kW), (outputFrameSize,))

    def _fan_in(self) -> float:
        return self.kW * self.inputFrameSize

    def _settings(self) -> list[str]:
        return [f"{self.inputFrameSize} -> {self.outputFrameSize}", *window_settings(self)]


class TemporalRowConvolution(
    Weighted,
    operator="TemporalRowConvolution",
    scalars="kW dW padW featFirst",
    fields="inputFrameSize",
):
    """Filters each feature along time with its own kernel."""

    padW = 0
    featFirst = False

    def __init__(self, inputFrameSize: int, kW: int, dW: int = 1, featFirst: bool = False) -> None:
        self.inputFrameSize, self.kW, self.dW, self.featFirst = inputFrameSize, kW, dW, featFirst
        self._create((inputFrameSize, 1, kW), (inputFrameSize,))

    def _fan_in(self) -> float:
        return self.kW * self.inputFrameSize
