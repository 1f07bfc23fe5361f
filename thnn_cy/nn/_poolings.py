"""Pooling and unpooling."""

from typing import Any, ClassVar, Self

import numpy as np

from .. import _functions as kernels
from ._layer import PLANAR, Kernel, Layer, given, window_settings
from ._random import generator
from ._values import Array, Value, expect_rank

VOLUME = "kT kW kH dT dW dH pT=padT pW=padW pH=padH ceilMode=ceil_mode"


class Window(Kernel):
    """A pooling whose number of windows can be rounded either way."""

    ceil_mode = False
    padT = padW = padH = 0

    def ceil(self) -> Self:
        self.ceil_mode = True
        return self

    def floor(self) -> Self:
        self.ceil_mode = False
        return self

    def _settings(self) -> list[str]:
        return [*window_settings(self), *["ceil"] * self.ceil_mode]


class Maxima(Kernel, buffers="indices"):
    """A max pooling. When evaluating, it finds its maxima's indices only if they are asked for."""

    _unpooled = False  # An unpooling layer will want the indices.
    _sized_backward: ClassVar[bool] = True  # The backward kernel takes the scalars too.

    def updateOutput(self, input: Array) -> Value:
        return self._pool(input, self._scalars(), self.train or self._unpooled)

    def _pool(self, input: Array, scalars: dict[str, Any], with_indices: bool) -> Value:
        output, indices = type(self)._forward_kernel(input, with_indices=with_indices, **scalars)
        self._saved = input, indices
        return output

    def _indices(self) -> Any:
        input, indices = self._recall()
        if indices is None:
            self._pool(input, self._scalars(), True)
        return self._saved[1]

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        scalars = self._scalars() if self._sized_backward else {}
        return type(self)._input_kernel(input, gradOutput, indices=self._indices(), **scalars)


class TemporalMaxPooling(Maxima, operator="TemporalMaxPooling", scalars="kW dW"):
    """The maximum of each feature over `kW` frames. `dW` defaults to `kW`."""

    def __init__(self, kW: int, dW: int | None = None) -> None:
        self.kW, self.dW = kW, given(dW, kW)


class SpatialMaxPooling(
    Maxima, Window, operator="SpatialMaxPooling", scalars=f"{PLANAR} ceil_mode"
):
    """The maximum of each window. Strides default to the window's size."""

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: int = 0,
        padH: int = 0,
    ) -> None:
        self.kW, self.kH, self.dW, self.dH = kW, kH, given(dW, kW), given(dH, kH)
        self.padW, self.padH = padW, padH


class SpatialDilatedMaxPooling(
    SpatialMaxPooling,
    operator="SpatialDilatedMaxPooling",
    scalars=f"{PLANAR} dilationW dilationH ceil_mode",
):
    """SpatialMaxPooling whose taps lie a dilation apart."""

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: int = 0,
        padH: int = 0,
        dilationW: int = 1,
        dilationH: int = 1,
    ) -> None:
        super().__init__(kW, kH, dW, dH, padW, padH)
        self.dilationW, self.dilationH = dilationW, dilationH


class VolumetricWindow(Window):
    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: int = 0,
        padW: int = 0,
        padH: int = 0,
    ) -> None:
        self.kT, self.kW, self.kH = kT, kW, kH
        self.dT, self.dW, self.dH = given(dT, kT), given(dW, kW), given(dH, kH)
        self.padT, self.padW, self.padH = padT, padW, padH


class VolumetricMaxPooling(
    Maxima, VolumetricWindow, operator="VolumetricMaxPooling", scalars=VOLUME
):
    """The maximum of each 3-D window. Strides default to the window's size."""


class VolumetricDilatedMaxPooling(
    VolumetricMaxPooling,
    operator="VolumetricDilatedMaxPooling",
    scalars=f"{VOLUME} dilationT dilationW dilationH",
):
    """VolumetricMaxPooling whose taps lie a dilation apart."""

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: int = 0,
        padW: int = 0,
        padH: int = 0,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
    ) -> None:
        super().__init__(kT, kW, kH, dT, dW, dH, padT, padW, padH)
        self.dilationT, self.dilationW, self.dilationH = dilationT, dilationW, dilationH


class SpatialAdaptiveMaxPooling(
    Maxima, operator="SpatialAdaptiveMaxPooling", scalars="owidth=W oheight=H"
):
    """Max pooling to `W` by `H`, whatever the input's size."""

    _sized_backward = False

    def __init__(self, W: int, H: int) -> None:
        self.W, self.H = W, H


class Fractional(Maxima):
    """Max pooling over windows at random strides, to a given size or by a given ratio."""

    _axes: ClassVar[str]  # In memory order.
    newRandomPool = True
    randomSamples: Any = None

    def _set_sizes(self, pool: dict[str, int], sizes: dict[str, float]) -> None:
        if not (min(sizes.values()) >= 1 or all(0 < size < 1 for size in sizes.values())):
            raise ValueError("expected output sizes of at least 1, or ratios between 0 and 1")
        for axis, size in sizes.items():
            setattr(self, f"poolSize{axis}", pool[axis])
            setattr(self, f"ratio{axis}" if size < 1 else f"out{axis}", size)

    def fixPoolingRegions(self, val: bool = True) -> Self:
        """Keeps the same windows from call to call."""
        self.newRandomPool = not val
        return self

    def _scalars(self) -> dict[str, Any]:
        return {f"poolSize{axis}": getattr(self, f"poolSize{axis}") for axis in self._axes}

    def updateOutput(self, input: Array) -> Value:
        rank = len(self._axes)
        expect_rank(input, rank + 1, rank + 2)
        scalars = self._scalars()
        for axis, length in zip(self._axes, input.shape[-rank:], strict=True):
            size = getattr(self, f"out{axis}") or getattr(self, f"ratio{axis}") * length
            scalars[f"output{axis}"] = int(size)
        shape = (*(1, *input.shape[:-rank])[-2:], rank)
        samples = self.randomSamples
        if self.newRandomPool or samples is None or samples.shape != shape:
            self.randomSamples = samples = generator.random(shape, np.float32)
        return self._pool(input, scalars | {"randomSamples": samples.astype(input.dtype)}, True)


class SpatialFractionalMaxPooling(
    Fractional,
    operator="SpatialFractionalMaxPooling",
    fields="poolSizeW poolSizeH outW outH ratioW ratioH newRandomPool randomSamples",
):
    """Fractional max pooling. `outW` and `outH` are sizes, or ratios if they are below 1."""

    _axes = "HW"
    outW = outH = ratioW = ratioH = None

    def __init__(self, poolSizeW: int, poolSizeH: int, outW: float, outH: float) -> None:
        self._set_sizes({"W": poolSizeW, "H": poolSizeH}, {"W": outW, "H": outH})


class VolumetricFractionalMaxPooling(
    Fractional,
    operator="VolumetricFractionalMaxPooling",
    fields="poolSizeT poolSizeW poolSizeH outT outW outH ratioT ratioW ratioH newRandomPool "
    "randomSamples",
):
    """Fractional max pooling over ([N,] C, H, W, T): as in Torch7, T is the last axis."""

    _axes = "HWT"
    outT = outW = outH = ratioT = ratioW = ratioH = None

    def __init__(
        self, poolSizeT: int, poolSizeW: int, poolSizeH: int, outT: float, outW: float, outH: float
    ) -> None:
        pool = {"T": poolSizeT, "W": poolSizeW, "H": poolSizeH}
        self._set_sizes(pool, {"T": outT, "W": outW, "H": outH})


class Unpooling(Kernel, fields="pooling"):
    """Puts each value where a max pooling found its maximum in the same forward pass."""

    _sizes: ClassVar[tuple[str, ...]]  # The kernel's names for the pooled axes, in memory order.

    def __init__(self, poolingModule: Maxima) -> None:
        if not isinstance(poolingModule, SpatialMaxPooling | VolumetricMaxPooling):
            raise TypeError(f"{type(self).__name__} needs a max pooling, not {poolingModule!r}")
        self.pooling = poolingModule

    @property
    def pooling(self) -> Maxima:
        pooling: Maxima = vars(self)["pooling"]
        return pooling

    @pooling.setter
    def pooling(self, pooling: Maxima) -> None:
        vars(self)["pooling"] = pooling
        pooling._unpooled = True

    def updateOutput(self, input: Array) -> Value:
        if self.pooling._saved is None:
            raise RuntimeError(f"{type(self).__name__}: its pooling layer has not run")
        shape = self.pooling._saved[0].shape[-len(self._sizes) :]
        self._saved = dict(zip(self._sizes, shape, strict=True), indices=self.pooling._indices())
        return type(self)._forward_kernel(input, **self._saved)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(input, gradOutput, **self._recall())


class SpatialMaxUnpooling(Unpooling, operator="SpatialMaxUnpooling"):
    """Undoes the SpatialMaxPooling `poolingModule`, with zeros between the maxima."""

    _sizes = ("oheight", "owidth")


class VolumetricMaxUnpooling(Unpooling, operator="VolumetricMaxUnpooling"):
    """Undoes the VolumetricMaxPooling `poolingModule`, with zeros between the maxima."""

    _sizes = ("oT", "oH", "oW")


class Averages(Window):
    count_include_pad = True

    def setCountIncludePad(self) -> Self:
        self.count_include_pad = True
        return self

    def setCountExcludePad(self) -> Self:
        self.count_include_pad = False
        return self


class SpatialAveragePooling(
    Averages,
    operator="SpatialAveragePooling",
    scalars=f"{PLANAR} ceil_mode count_include_pad",
    fields="divide",
):
    """The mean of each window, or without `divide` its sum. Strides default to 1."""

    divide = True

    def __init__(
        self, kW: int, kH: int, dW: int = 1, dH: int = 1, padW: int = 0, padH: int = 0
    ) -> None:
        self.kW, self.kH, self.dW, self.dH, self.padW, self.padH = kW, kH, dW, dH, padW, padH

    def _scaled(self, means: Array) -> Array:
        if not self.divide:
            means *= self.kW * self.kH
        return means

    def updateOutput(self, input: Array) -> Value:
        return self._scaled(super().updateOutput(input))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return self._scaled(super().updateGradInput(input, gradOutput))


class VolumetricAveragePooling(
    Averages,
    VolumetricWindow,
    operator="VolumetricAveragePooling",
    scalars=f"kT dT padT {PLANAR} ceil_mode count_include_pad",
):
    """The mean of each 3-D window. Strides default to the window's size."""


class SpatialAdaptiveAveragePooling(Layer, fields="W H"):
    """Average pooling to `W` by `H`, whatever the input's size."""

    def __init__(self, W: int, H: int) -> None:
        self.W, self.H = W, H

    def updateOutput(self, input: Array) -> Value:
        return kernels.SpatialAdaptiveAveragePooling_updateOutput(input, None, self.W, self.H)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return kernels.SpatialAdaptiveAveragePooling_updateGradInput(input, gradOutput)


class FeatureLPPooling(
    Kernel, operator="FeatureLPPooling", scalars="power width stride batchMode=batch_mode"
):
    """The `power`-norm of each window of `width` features."""

    _reads_output = True

    def __init__(self, width: int, stride: int, power: float = 2, batch_mode: bool = False) -> None:
        self.width, self.stride, self.power, self.batch_mode = width, stride, power, batch_mode

    def updateOutput(self, input: Array) -> Value:
        self._saved = super().updateOutput(input)
        return self._saved

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return type(self)._input_kernel(gradOutput, input, self._recall(), **self._scalars())
