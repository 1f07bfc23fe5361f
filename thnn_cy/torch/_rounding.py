"""Turns a grid into positions in pixels, with the rounding errors of PyTorch's `grid_sample`.

The engine places a point exactly, and PyTorch rounds its position. On an identity grid that decides
which pixel is nearest, and which side's slope is the grid's gradient. So those results are computed
from rounded positions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def depends_on_rounding(mode: str, gradients: str | None) -> bool:
    """Whether a pass has a result that jumps. `gradients` is None for the forward pass."""
    return mode == "nearest" or (mode.endswith("linear") and gradients in ("grid", "both"))


class Rounding:
    """For contiguous grids like this one, and images of this `size`."""

    def __init__(
        self, size: Sequence[int], grid: Tensor, padding_mode: str, align_corners: bool
    ) -> None:
        # These span a row of the grid, since PyTorch is slow along an axis of two or three.
        scales = [(length - align_corners) / 2 for length in reversed(size)]
        self.scales = grid.new_tensor(scales).repeat(grid.shape[-2])
        self.shift = torch.full_like(self.scales, 0 if align_corners else -0.5)
        self.mirrors_at_edge = padding_mode == "reflection" and not align_corners

    def pixels(self, grid: Tensor) -> Tensor:
        rows = (grid + 1).flatten(-2)
        if grid.ndim == 4:  # PyTorch's vector code fuses the two, and its scalar code does not.
            torch.addcmul(self.shift, rows, self.scales, out=rows)
        else:
            rows.mul_(self.scales).add_(self.shift)
        if self.mirrors_at_edge:  # PyTorch measures from the mirror, which rounds once more.
            rows.add_(0.5).sub_(0.5)
        return rows.view(grid.shape)

    def rescale(self, grad_grid: Tensor) -> None:
        """Turns the gradient of `pixels` into the grid's, in place."""
        grad_grid.flatten(-2).mul_(self.scales)
