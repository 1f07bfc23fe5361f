"""Plans `grid_sample` and its gradients."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from .._rounding import Rounding, depends_on_rounding
from . import costs
from .forms import Form, Kernel, Planner, engine, require, require_finite, require_real

MODES, PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
# From so many outputs in all and in a plane, a call gains more than the switch costs.
FEWEST, FEWEST_TRILINEAR, SHORTEST_PLANE = 1 << 15, 1 << 11, 64


class Sampling:
    """The plan of the forward pass, or of the `gradients` "input", "grid" or "both"."""

    def __init__(
        self, axes: int, input: Tensor, grid: Tensor, options: Any, gradients: str | None = None
    ) -> None:
        require_real(input, grid)
        require(input.ndim == grid.ndim == axes + 2)
        require(grid.shape[0] == input.shape[0] and grid.shape[-1] == axes)
        require(0 <= options[0] < 5 - axes and 0 <= options[1] < 3)
        mode, padding, corners = MODES[options[0]], PADDINGS[options[1]], options[2]
        self.x = x = Form(input.dtype, input.shape)
        self.y = y = Form(input.dtype, (*input.shape[:2], *grid.shape[1:-1]))
        self.points = Form(grid.dtype, grid.shape)
        fewest = FEWEST_TRILINEAR if axes == 3 and mode == "linear" else FEWEST
        costs.require_gain(y.size >= max(fewest, SHORTEST_PLANE * y.shape[0] * y.shape[1]))
        # A copy of the image would cost more than a few points take.
        costs.require_gain(x.fits(input.stride()) or (y.size >= x.size and mode != "nearest"))
        # PyTorch is vectorised on images, and loses only where the planes share the windows.
        costs.require_gain(axes == 3 or mode == "cubic" or (mode == "linear" and x.shape[1] > 2))
        self.read_input, self.lay_out = x.reader(input), self.points.reader(grid)
        rounds = depends_on_rounding(mode, gradients)
        # Each call makes its own, since it holds a row of the grid, which may be the whole grid.
        rounding = partial(Rounding, input.shape[2:], padding_mode=padding, align_corners=corners)
        self.rounding_for = rounding if rounds else None
        self.plan = engine("sampler", input).KeptSampler(
            x.stand_in(),
            y.stand_in(),
            np.from_dlpack(self.read_grid(grid.detach())),  # Its smoothness picks the strategy.
            backward=gradients is not None,
            gradients=gradients,
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
            fill=0,
            in_pixels=rounds,
        )

    def read_grid(self, grid: Tensor) -> Tensor:
        grid = self.lay_out(grid)
        return self.rounding_for(grid).to_pixels(grid + 1) if self.rounding_for else grid

    def run(self, input: Tensor, output: Tensor, grid: Tensor, *grads: Tensor | None) -> None:
        grid = self.read_grid(grid)
        require_finite(grid)
        tensors = self.read_input(input), output, grid, *grads
        self.plan.run_at(*[tensor.const_data_ptr() for tensor in tensors if tensor is not None])


def plan_forward(axes: int, input: Tensor, grid: Tensor, *options: Any) -> Kernel:
    sampling = Sampling(axes, input, grid, options)

    def sample(input: Tensor, grid: Tensor, *_: object) -> Tensor:
        output = sampling.y.new()
        sampling.run(input, output, grid)
        return output

    return sample


def plan_backward(axes: int, grad: Tensor, input: Tensor, grid: Tensor, *options: Any) -> Kernel:
    require_real(input, grad)
    wants_input, wants_grid = options[3]
    gradients = "both" if wants_input and wants_grid else "input" if wants_input else "grid"
    sampling = Sampling(axes, input, grid, options, gradients)
    read_grad = sampling.y.reader(grad)

    def differentiate(grad: Tensor, input: Tensor, grid: Tensor, *_: object) -> Any:
        grad_input = sampling.x.new() if wants_input else None
        grad_grid = None if gradients == "input" else sampling.points.new()
        sampling.run(input, read_grad(grad), grid, grad_input, grad_grid)
        if grad_grid is not None and sampling.rounding_for:
            sampling.rounding_for(grid).rescale(grad_grid)
        return grad_input, grad_grid

    return differentiate


PLANNERS: dict[str, Planner] = {}
for axes in 2, 3:
    PLANNERS[f"grid_sampler_{axes}d"] = partial(plan_forward, axes)
    PLANNERS[f"grid_sampler_{axes}d_backward"] = partial(plan_backward, axes)
