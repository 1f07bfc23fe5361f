"""`grid_sample`, and the operators behind it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _functions as thnn
from ._checks import check_tensors
from ._library import operator
from ._operators import Array, Gradients, Needed
from ._rounding import Rounding, depends_on_rounding

OPTIONS = "str mode, str padding_mode, bool align_corners"
MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
HALVES = (torch.float16, torch.bfloat16)
FARTHEST = 2.0**60  # A coordinate up to this stays finite in float32 when it is scaled to pixels.


def place_points(
    input: Array, grid: Array, gradients: str | None, mode: str, padding: str, corners: bool
) -> tuple[Array, dict[str, Any], Rounding | None]:
    """The grid and the options for a THNN function, and the rounding that made them, if any."""
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    is_valid = grid.ndim == input.ndim > 3 and grid.shape[-1] == input.ndim - 2
    if not (is_valid and depends_on_rounding(mode, gradients)):  # The function reports bad shapes.
        return grid, options, None
    if corners and 1 in input.shape[2:] and padding != "reflection":
        grid = grid.clip(-4, 4)  # An axis of one pixel has a scale of 0, and inf * 0 is NaN.
    points = torch.from_numpy(pixels := np.add(grid, 1, order="C"))
    rounding = Rounding(input.shape[2:], points, padding, corners)
    rounding.to_pixels(points)
    return pixels, options | {"coordinates": "pixels"}, rounding


def output_shape(input: Any, grid: Any) -> tuple[int, ...]:
    return (*input.shape[:2], *grid.shape[1:-1])


def differentiable_grads(
    grad: Tensor, needed: Needed, input: Tensor, grid: Tensor, *settings: Any
) -> Gradients:
    """PyTorch's kernel, kept from the points that have no position because they can crash it."""
    mode, padding, corners = settings
    is_lost = (~grid.isfinite() if padding == "reflection" else grid.isnan()).any(-1, keepdim=True)
    grid = grid.masked_fill(is_lost, 0).clamp(-FARTHEST, FARTHEST)
    grad = grad.masked_fill(is_lost.movedim(-1, 1), 0)
    backward = getattr(torch.ops.aten, f"grid_sampler_{input.ndim - 2}d_backward")
    numbers = MODES.index(mode), PADDINGS.index(padding), corners
    grad_input, grad_grid = backward(grad, input, grid, *numbers, needed)
    if needed[1] and mode != "nearest":
        grad_grid = grad_grid.masked_fill(is_lost, torch.nan)
    return grad_input, grad_grid


def grid_sample_backward(
    grad: Tensor, needed: Needed, input: Tensor, grid: Tensor, *settings: Any
) -> Gradients:
    if torch.is_grad_enabled():  # A second derivative is to follow, and only PyTorch's has one.
        grads = differentiable_grads(grad, needed, input, grid, *settings)
    else:
        gradients = "both" if all(needed) else "input" if needed[0] else "grid"
        grads = grid_sample_grads(input, grid, grad, *settings, gradients)
    return tuple(each if wanted else None for each, wanted in zip(grads, needed, strict=True))


def fake_grid_sample_grads(input: Tensor, grid: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    return (
        input.new_empty(0 if rest[-1] == "grid" else input.shape),
        input.new_empty(0 if rest[-1] == "input" else grid.shape),
    )


# As in PyTorch, the results are contiguous whatever the input's layout.
@operator(
    f"(Tensor input, Tensor grid, {OPTIONS}) -> Tensor",
    lambda input, grid, *_: input.new_empty(output_shape(input, grid)),
    grid_sample_backward,
)
def grid_sampler(input: Array, grid: Array, *settings: Any) -> Any:
    forward = (
        thnn.VolumetricGridSamplerBilinear_updateOutput
        if input.ndim == 5
        else thnn.SpatialGridSamplerBilinear_updateOutput
    )
    output = np.empty(output_shape(input, grid), input.dtype)
    grid, options, _ = place_points(input, grid, None, *settings)
    return forward(input, grid, output, **options)


@operator(
    f"(Tensor input, Tensor grid, Tensor grad, {OPTIONS}, str gradients) -> (Tensor, Tensor)",
    fake_grid_sample_grads,
)
def grid_sample_grads(input: Array, grid: Array, grad: Array, *rest: Any) -> Any:
    *settings, gradients = rest
    backward = (
        thnn.VolumetricGridSamplerBilinear_updateGradInput
        if input.ndim == 5
        else thnn.SpatialGridSamplerBilinear_updateGradInput
    )
    grad_input = None if gradients == "grid" else np.empty(input.shape, input.dtype)
    grid, options, rounding = place_points(input, grid, gradients, *settings)
    grads = backward(input, grad_input, grid, None, grad, **options, gradients=gradients)
    if rounding and gradients != "input":
        rounding.rescale(torch.from_numpy(grads[1]))
    return grads


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """`torch.nn.functional.grid_sample`. Half precision is computed in float32."""
    dtypes = getattr(input, "dtype", None), getattr(grid, "dtype", None)
    autocast = torch.is_autocast_enabled("cpu")  # It samples in float32, and returns that.
    if autocast or dtypes[0] == dtypes[1]:
        input = input.float() if dtypes[0] in HALVES else input
        grid = grid.float() if dtypes[1] in HALVES else grid
    check_tensors("grid_sample", input=input, grid=grid)
    if input.ndim > 1 and input.shape[1] == 0:  # THNN needs a plane, and PyTorch does not.
        plane = input.sum(1, keepdim=True)
        output = grid_sampler(plane, grid, mode, padding_mode, bool(align_corners))[:, :0]
    else:
        output = grid_sampler(input, grid, mode, padding_mode, bool(align_corners))
    return output.to(dtypes[0]) if dtypes[0] in HALVES and not autocast else output
