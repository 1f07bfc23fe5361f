"""Padding, upsampling and sampling."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ._layer import Kernel, Layer, TableLayer, given
from ._values import Array, Value, along, as_batch, axis_of, expect_rank, expect_table

SIDES = "pad_l pad_r pad_t pad_b"


class Sides(Layer, fields=SIDES):
    def __init__(
        self,
        pad_l: int,
        pad_r: int | None = None,
        pad_t: int | None = None,
        pad_b: int | None = None,
    ) -> None:
        self.pad_l, self.pad_r = pad_l, given(pad_r, pad_l)
        self.pad_t, self.pad_b = given(pad_t, pad_l), given(pad_b, pad_l)

    def _settings(self) -> list[str]:
        return [str(getattr(self, side)) for side in SIDES.split()]


def framed(image: Array, left: int, right: int, top: int, bottom: int) -> Array:
    """`image` with zeros added at each side, or cropped where the number is negative."""
    expect_rank(image, 3, 4)
    *planes, height, width = image.shape
    if min(height + min(top, 0) + min(bottom, 0), width + min(left, 0) + min(right, 0)) < 1:
        raise ValueError(f"input has shape {image.shape}, of which cropping leaves nothing")
    allocate = np.zeros if max(left, right, top, bottom) > 0 else np.empty
    output = allocate((*planes, height + top + bottom, width + left + right), image.dtype)
    _inside(output, left, right, top, bottom)[...] = _inside(image, -left, -right, -top, -bottom)
    return output


def _inside(image: Array, *margins: int) -> Array:
    left, right, top, bottom = (max(margin, 0) for margin in margins)
    return image[..., top : image.shape[-2] - bottom, left : image.shape[-1] - right]


class SpatialZeroPadding(Sides):
    """Adds zeros at each side. A negative number crops, and the others default to `pad_l`."""

    def updateOutput(self, input: Array) -> Value:
        return framed(input, self.pad_l, self.pad_r, self.pad_t, self.pad_b)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return framed(gradOutput, -self.pad_l, -self.pad_r, -self.pad_t, -self.pad_b)


class SpatialReflectionPadding(Sides, Kernel, operator="SpatialReflectionPadding", scalars=SIDES):
    """Mirrors the image at each side, without repeating the edge."""


class SpatialReplicationPadding(Sides, Kernel, operator="SpatialReplicationPadding", scalars=SIDES):
    """Repeats the image's edge at each side."""


class SpatialCircularPadding(Sides):
    """Continues the image at each side with its opposite side, which tiles without a seam."""

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 3, 4)
        margins = (self.pad_t, self.pad_b), (self.pad_l, self.pad_r)
        for pair, length in zip(margins, input.shape[-2:], strict=True):
            if min(pair) < 0 or max(pair) > length:
                raise ValueError(f"the padding is {pair}, expected 0 to {length} for {input.shape}")
        return np.pad(input, [*[(0, 0)] * (input.ndim - 2), *margins], "wrap")

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        for axis, before in ((input.ndim - 2, self.pad_t), (input.ndim - 1, self.pad_l)):
            length = input.shape[axis]
            head, middle, tail = np.split(gradOutput, [before, before + length], axis)
            gradOutput = middle.copy()
            gradOutput[along(axis, slice(length - before, None))] += head
            gradOutput[along(axis, slice(tail.shape[axis]))] += tail
        return gradOutput


class VolumetricReplicationPadding(
    Kernel,
    operator="VolumetricReplicationPadding",
    scalars="pleft pright ptop pbottom pfront pback",
):
    """Repeats the volume's faces. The other sides default to `pleft`."""

    def __init__(
        self,
        pleft: int,
        pright: int | None = None,
        ptop: int | None = None,
        pbottom: int | None = None,
        pfront: int | None = None,
        pback: int | None = None,
    ) -> None:
        self.pleft, self.pright = pleft, given(pright, pleft)
        self.ptop, self.pbottom = given(ptop, pleft), given(pbottom, pleft)
        self.pfront, self.pback = given(pfront, pleft), given(pback, pleft)


class Padding(
    Layer,
    fields="dim pad nInputDim value index outputSize",
    one_based="dim index",
    storages="outputSize",
):
    """Inserts abs(`pad`) slices of `value` along `dim`. A sample has `nInputDim` axes.

    They go `index` slices from the end, or with a negative `pad` that many from the start.
    """

    _typed_by = None
    _unprinted = "train", "outputSize"
    nInputDim: int | None = None
    value: float = 0
    index = 0
    outputSize: tuple[int, ...] = ()

    def __init__(
        self, dim: int, pad: int, nInputDim: int | None = None, value: float = 0, index: int = 0
    ) -> None:
        self.dim, self.pad, self.nInputDim = dim, pad, nInputDim
        self.value, self.index = value, index

    def _place(self, input: Array) -> tuple[int, int]:
        # Torch7's Padding takes any rank other than a sample's for a batch.
        shift = self.dim >= 0 and self.nInputDim not in (None, input.ndim)
        axis = axis_of(input, self.dim + shift)
        if not 0 <= self.index <= input.shape[axis]:
            raise ValueError(f"index is {self.index}, but input has shape {input.shape}")
        return axis, input.shape[axis] - self.index if self.pad > 0 else self.index

    def updateOutput(self, input: Array) -> Value:
        axis, at = self._place(input)
        shape = (*input.shape[:axis], abs(self.pad), *input.shape[axis + 1 :])
        before, after = np.split(input, [at], axis)
        filling = np.broadcast_to(input.dtype.type(self.value), shape)
        return np.ascontiguousarray(np.concatenate([before, filling, after], axis))

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        axis, at = self._place(input)
        kept = slice(at), slice(at + abs(self.pad), None)
        return np.concatenate([gradOutput[along(axis, part)] for part in kept], axis)


class UpSampling(Kernel, fields="inputSize outputSize", storages="inputSize outputSize"):
    _unprinted = "train", "inputSize", "outputSize"
    # Torch7's classes write the latest sizes into these.
    inputSize: tuple[int, ...] = (0,) * 4
    outputSize: tuple[int, ...] = (0,) * 4


class SpatialUpSamplingNearest(
    UpSampling, operator="SpatialUpSamplingNearest", scalars="scale_factor"
):
    """Repeats each pixel `scale` times along each axis."""

    def __init__(self, scale: int) -> None:
        self.scale_factor = scale

    def updateOutput(self, input: Array) -> Value:
        return input.copy() if self.scale_factor == 1 else super().updateOutput(input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        if self.scale_factor == 1:
            return gradOutput.copy()
        return super().updateGradInput(input, gradOutput)


class VolumetricUpSamplingNearest(SpatialUpSamplingNearest, operator="VolumetricUpSamplingNearest"):
    """Repeats each voxel `scale` times along each axis."""

    inputSize = outputSize = (0,) * 5


class SpatialUpSamplingBilinear(
    UpSampling,
    operator="SpatialUpSamplingBilinear",
    fields="scale_factor oheight owidth",
    scalars="align_corners",
):
    """Linear interpolation, by a factor or to {"oheight": H, "owidth": W}.

    The centres of the corner pixels stay in place, or with `align_corners=False` the outer edges.
    """

    _sizes: ClassVar[tuple[str, ...]] = ("oheight", "owidth")
    scale_factor: int | None = None
    oheight = owidth = None
    align_corners = True

    def __init__(self, params: int | Mapping[str, int], *, align_corners: bool = True) -> None:
        self.align_corners = align_corners
        if not isinstance(params, Mapping):
            self.scale_factor = params
        elif set(params) == set(self._sizes):
            vars(self).update(params)
        else:
            raise ValueError(f"got the sizes {', '.join(params)}, expected {self._sizes}")

    def _batch(self, array: Array) -> Array:
        return as_batch(array, len(self._sizes) + 2)

    def updateOutput(self, input: Array) -> Value:
        batch = self._batch(input)
        if self.scale_factor is None:
            sizes = [getattr(self, name) for name in self._sizes]
        else:
            sizes = [length * self.scale_factor for length in batch.shape[2:]]
        output = type(self)._forward_kernel(batch, None, *sizes, **self._scalars())
        return output if batch is input else output[0]

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        shape, batch = self._batch(input).shape, self._batch(gradOutput)
        return type(self)._input_kernel(batch, None, *shape, **self._scalars()).reshape(input.shape)


class VolumetricUpSamplingTrilinear(
    SpatialUpSamplingBilinear, operator="VolumetricUpSamplingTrilinear", fields="odepth"
):
    """SpatialUpSamplingBilinear in 3-D. Its sizes are "odepth", "oheight" and "owidth"."""

    _sizes = ("odepth", "oheight", "owidth")
    inputSize = outputSize = (0,) * 5
    odepth = None


class GridSampler(Kernel, TableLayer, scalars="align_corners padding_mode mode coordinates fill"):
    align_corners, padding_mode, mode = True, "zeros", "bilinear"
    coordinates, fill = "normalized", 0.0

    def __init__(
        self,
        *,
        align_corners: bool = True,
        padding_mode: str = "zeros",
        mode: str = "bilinear",
        coordinates: str = "normalized",
        fill: float = 0.0,
    ) -> None:
        self.align_corners, self.padding_mode, self.mode = align_corners, padding_mode, mode
        self.coordinates, self.fill = coordinates, fill

    def _makes_gradient(self) -> bool:
        return False  # It makes a list of two.

    def updateOutput(self, input: Any) -> Value:
        expect_table(input, 2)
        return type(self)._forward_kernel(*input, **self._scalars())

    def updateGradInput(self, input: Any, gradOutput: Array) -> Value:
        images, grid = input
        gradients = type(self)._input_kernel(
            images, None, grid, None, gradOutput, **self._scalars()
        )
        return list(gradients)


class SpatialGridSamplerBilinear(GridSampler, operator="SpatialGridSamplerBilinear"):
    """Samples [images, grid] at the grid's (x, y) points. The options are the function's."""


class VolumetricGridSamplerBilinear(GridSampler, operator="VolumetricGridSamplerBilinear"):
    """Samples [volumes, grid] at the grid's (x, y, z) points. The options are the function's."""
