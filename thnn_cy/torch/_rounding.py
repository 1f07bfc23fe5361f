"""Turns a grid into positions in pixels, with the rounding errors of PyTorch's `grid_sample`.

The engine places a point exactly, and PyTorch rounds its position. On an identity grid that decides
which pixel is nearest, and which side's slope is the grid's gradient. So those results are computed
from rounded positions.
"""

import array
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def depends_on_rounding(mode: str, gradients: str | None) -> bool:
    """Whether a pass has a result that jumps. `gradients` is None for the forward pass."""
    return mode == "nearest" or (mode.endswith("linear") and gradients in ("grid", "both"))


def along_row(point: Sequence[float], grid: Tensor) -> Tensor:
    """The point, repeated for a row of the grid. PyTorch is slow along an axis of two or three."""
    code = "f" if grid.dtype == torch.float32 else "d"
    row = array.array(code, point) * grid.shape[-2]
    return torch.from_numpy(np.ndarray(grid.shape[-2:], code, row))


class Rounding:
    """For contiguous grids like this one, and images of this `size`."""

    def __init__(
        self, size: Sequence[int], grid: Tensor, padding_mode: str, align_corners: bool
    ) -> None:
        self.scales = along_row([(length - align_corners) / 2 for length in reversed(size)], grid)
        self.shift = None if align_corners else along_row([-0.5] * len(size), grid)
        self.mirrors = padding_mode == "reflection"

    def to_pixels(self, points: Tensor) -> Tensor:
        """Turns `grid + 1` into positions, in place."""
        if self.shift is None:
            return points.mul_(self.scales)
        if points.ndim == 4:  # PyTorch's vector code fuses the two, and its scalar code does not.
            torch.addcmul(self.shift, points, self.scales, out=points)
        else:
            points.mul_(self.scales).add_(self.shift)
        if self.mirrors:  # PyTorch measures from the mirror, which rounds once more.
            points.sub_(self.shift).add_(self.shift)
        return points

    def rescale(self, grad_grid: Tensor) -> None:
        """Turns the gradient of the positions into the grid's, in place."""
        grad_grid.mul_(self.scales)
