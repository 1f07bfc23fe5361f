"""Sampling images at the points of a grid."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from ..merging import keep_axes
from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value
from ..views import Array, planar
from .checks import check_images, float_dtype


def cubic(distance: Array, a: float = -0.75) -> Array:
    """The kernel of Keys, "Cubic convolution interpolation for digital image processing", 1981."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True)
class GridSample(Operator):
    """The grid is (N, *size, axes), with coordinates from -1 to 1, the last axis's first.

    With `in_pixels` they count pixels instead. `fill` is the value of the padding "zeros".
    A NaN coordinate gives NaN. So does an infinite one under reflection, where it has no position.
    """

    mode: Literal["linear", "nearest", "cubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False
    in_pixels: bool = False
    fill: float = 0.0

    def infer(self, x: Value, grid: Value) -> Type:
        axes = x.ndim - 2
        check_images(x, axes)
        if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], axes):
            raise ValueError(
                f"grid has shape {grid.shape}, which does not suit images of {x.shape}"
            )
        if 0 in x.shape[2:]:
            raise ValueError(f"input has shape {x.shape}, which leaves nothing to sample")
        return Type(x.shape[:2] + grid.shape[1:-1], float_dtype(x, grid))

    def padded(self, at: Array, length: int) -> Array:
        """Moves positions into the image, unless it is padded with zeros."""
        if self.padding_mode == "reflection":
            low, span = (0, max(length - 1, 1)) if self.align_corners else (-0.5, length)
            at = low + span - abs((at - low) % (2 * span) - span)
        return at if self.padding_mode == "zeros" else at.clip(0, length - 1)

    def taps(self, coordinates: Array, length: int) -> Iterator[tuple[Array, Array]]:
        """The position along one axis and the weight of each tap."""
        if self.in_pixels:
            at = coordinates
        elif self.align_corners:
            at = (coordinates + 1) / 2 * (length - 1)
        else:
            at = ((coordinates + 1) * length - 1) / 2
        if self.padding_mode != "reflection":
            at = at.clip(-3, length + 2)  # Further out, nothing changes.
        if self.mode == "cubic":
            for tap in (np.floor(at) + offset for offset in (-1, 0, 1, 2)):
                yield self.padded(tap, length), cubic(abs(at - tap))
            return
        at = self.padded(at, length)
        if self.mode == "nearest":
            yield np.rint(at), np.ones_like(at)
        else:
            for tap in (np.floor(at), np.floor(at) + 1):
                yield tap, 1 - abs(at - tap)

    def evaluate(self, x: Array, grid: Array) -> Array:
        size, samples = x.shape[2:], np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 2))
        pixels = np.moveaxis(x, 1, -1)
        y = np.zeros((*grid.shape[:-1], x.shape[1]), x.dtype)
        axes = [list(self.taps(grid[..., -1 - i], length)) for i, length in enumerate(size)]
        for corner in itertools.product(*axes):
            positions, weights = zip(*corner, strict=True)
            inside = np.logical_and.reduce(
                [(p >= 0) & (p < n) for p, n in zip(positions, size, strict=True)]
            )
            tap = pixels[samples, *(np.where(inside, p, 0).astype(np.intp) for p in positions)]
            weight = np.prod(weights, 0)[..., None]
            y += np.where(inside[..., None], tap, np.where(weight != 0, self.fill, 0)) * weight
            y[np.isnan(positions).any(0)] = np.nan
        return np.moveaxis(y, -1, 1)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        x, grid = node.inputs
        if x.ndim not in ((4,) if self.mode == "cubic" else (4, 5)) or not is_real(x.dtype):
            return False
        merge = keep_axes(scheduler.view(x))
        input, points = merge.read(scheduler, x), scheduler.read(grid, planar(x.ndim))
        output = merge.write(scheduler, node)
        # The plan probes a typical grid. Most are smooth, which zeros stand for.
        typical = np.zeros(grid.shape, grid.dtype)
        plan = engine("sampler", x.dtype).KeptSampler(
            input.stand_in(), output.stand_in(), typical, **asdict(self)
        )
        scheduler.run(plan, input, output, points, algorithm="gather")
        return True
