"""Grid sampling, and resizing, which becomes a table of taps for each axis that changes."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ...graph.building.resizing import Filter, resampled
from ...graph.building.shapes import axes_of, converted
from ...graph.operators.elementwise import apply
from ...graph.operators.grid_sampling import GridSample
from ...graph.operators.sampling import Taps
from ...graph.values import Value, allow_constant, constant
from ...graph.views import Array
from .common import sized
from .registry import Flag, Floats, Ints, operator

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


class Axis(NamedTuple):
    axis: int
    length: int
    resized: int
    scale: float
    start: float = 0  # The region of interest, as fractions of the axis.
    end: float = 1

    @property
    def changes(self) -> bool:
        return (self.resized, self.scale, self.start, self.end) != (self.length, 1, 0, 1)

    def coordinates(self, transformation: Transformation, real: Any) -> Array:
        """Where each output lies in the input, computed in the scalar type `real`."""
        allow_constant((self.resized,), np.dtype(np.int64))
        o, scale, last = np.arange(self.resized, dtype=real), real(self.scale), self.length - 1
        match transformation:
            case "asymmetric":
                return o / scale
            case "tf_half_pixel_for_nn":
                return (o + 0.5) / scale
            case "align_corners":
                return o * last / max(self.resized - 1, 1)
            case "tf_crop_and_resize" if self.resized == 1:
                return o + (self.start + self.end) / 2 * last
            case "tf_crop_and_resize":
                return self.start * last + o * (self.end - self.start) * last / (self.resized - 1)
            case "pytorch_half_pixel" if self.resized == 1:
                return o
            case "half_pixel_symmetric":
                offset = self.length / 2 * (1 - self.resized / (scale * self.length))
                return (offset + (o.astype(float) + 0.5) / scale - 0.5).astype(real)
        return (o + 0.5) / scale - 0.5


def nearest_taps(axis: Axis, at: Array, rounding: Rounding) -> Taps:
    """As in ONNX Runtime, what misses a half only by rounding counts as a half."""
    below, slack = np.floor(at), 1e-6
    rounds_up = {
        "round_prefer_floor": at - below - 0.5 > slack,
        "round_prefer_ceil": at - below - 0.5 >= -slack,
        "floor": False,
        "ceil": at > below,
    }[rounding]
    return Taps(axis.axis, (below + rounds_up).astype(np.int64).clip(0, axis.length - 1)[:, None])


def resized_axes(x: Value, axes: Ints, scales: Floats, sizes: Ints, policy: str) -> list[Axis]:
    lengths = [x.shape[axis] for axis in axes]
    if bool(scales) == bool(sizes):
        raise ValueError("expected either scales or sizes")
    if scales:
        # The product is rounded to float32, so that 10 * 0.7 gives 7.
        pairs = zip(lengths, sized("scales", scales, len(axes)), strict=True)
        exact = [float(np.float32(length * scale)) for length, scale in pairs]
        if not all(map(math.isfinite, exact)) or min(scales) <= 0:
            raise ValueError(f"the scales are {scales}, expected positive numbers")
        return list(map(Axis, axes, lengths, map(int, exact), scales))
    pairs = zip(lengths, sized("sizes", sizes, len(axes)), strict=True)
    if any(size < 0 or (size and not length) for length, size in pairs):
        raise ValueError(f"cannot resize an array of shape {x.shape} to {sizes}")
    scales = tuple(size / n if n else 1 for n, size in zip(lengths, sizes, strict=True))
    if policy != "stretch":
        scales = ((min if policy == "not_larger" else max)(scales),) * len(axes)
        sizes = tuple(int(length * scales[0] + 0.5) for length in lengths)
    return list(map(Axis, axes, lengths, sizes, scales))


@np.errstate(all="ignore")
def resize(
    x: Value,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    /,
    *,
    antialias: Flag = 0,
    axes: Ints = (),
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:  # The second input holds the scales.
        return upsample(x, roi, mode=mode)
    axes = axes_of(axes or range(x.ndim), x.ndim)
    every = resized_axes(x, axes, scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    if crops and roi:
        ends = zip(every, sized("roi", roi, 2 * len(axes)), roi[len(axes) :], strict=False)
        every = [axis._replace(start=start, end=end) for axis, start, end in ends]
    # Exporters count on float32 to decide which element is the nearest.
    real = np.float64 if x.dtype == np.float64 and mode != "nearest" else np.float32
    places = {a: a.coordinates(coordinate_transformation_mode, real) for a in every if a.changes}
    if mode == "nearest":
        y = resampled(x, [nearest_taps(axis, at, nearest_mode) for axis, at in places.items()])
    else:
        y = x if x.dtype.kind == "f" else converted(x, np.dtype(np.float32))
        kernel = Filter(mode, bool(antialias), cubic_coeff_a, bool(exclude_outside))
        y = resampled(y, [kernel.taps(y, a.axis, at, a.scale) for a, at in places.items()])
        y = converted(y, x.dtype)
    for axis, at in places.items():
        if crops and not (inside := (at >= 0) & (at <= axis.length - 1)).all():
            mask = constant(inside.reshape(-1, *(1,) * (x.ndim - 1 - axis.axis)))
            y = apply("where", mask, y, constant(np.array(extrapolation_value).astype(y.dtype)))
    return y


operator("Resize")(resize)


@operator("Upsample")
def upsample(x: Value, /, scales: Floats, *, mode: Mode = "nearest") -> Value:
    """The nearest element is the one below on an axis that grows, and above on one that shrinks."""
    options: Any = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "opset": 11}
    if mode == "nearest" and min(scales, default=1) < 1:
        x = resize(x, (), tuple(min(s, 1) for s in scales), nearest_mode="ceil", **options)
        scales = tuple(max(scale, 1) for scale in scales)
    return resize(x, (), scales, nearest_mode="floor", **options)


@operator("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    /,
    *,
    align_corners: Flag = 0,
    mode: Mode | Literal["bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    plain: Any = mode.removeprefix("bi")
    return GridSample(plain, padding_mode, bool(align_corners))(x, converted(grid, x.dtype))
