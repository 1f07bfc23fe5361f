"""`grid_sample`, and the operators behind it."""

from typing import Any

from torch import Tensor

from .. import _functions as thnn
from ._checks import check_tensors
from ._library import operator
from ._operators import Array, Gradients, Needed

EDGES = "str padding_mode, bool align_corners"


def grid_sample_backward(
    grad: Tensor, needed: Needed, input: Tensor, grid: Tensor, *edges: object
) -> Gradients:
    gradients = "both" if all(needed) else "input" if needed[0] else "grid"
    grads = grid_sample_grads(input, grid, grad, *edges, gradients)
    return tuple(each if wanted else None for each, wanted in zip(grads, needed, strict=True))


def fake_grid_sample_grads(input: Tensor, grid: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    return (
        input.new_empty(0 if rest[-1] == "grid" else input.shape),
        input.new_empty(0 if rest[-1] == "input" else grid.shape),
    )


@operator(
    f"(Tensor input, Tensor grid, {EDGES}) -> Tensor",
    lambda input, grid, *_: input.new_empty((*input.shape[:2], *grid.shape[1:3])),
    grid_sample_backward,
)
def grid_sampler(input: Array, grid: Array, padding_mode: str, align_corners: bool) -> Any:
    return thnn.SpatialGridSamplerBilinear_updateOutput(
        input, grid, padding_mode=padding_mode, align_corners=align_corners
    )


@operator(
    f"(Tensor input, Tensor grid, Tensor grad, {EDGES}, str gradients) -> (Tensor, Tensor)",
    fake_grid_sample_grads,
)
def grid_sample_grads(
    input: Array, grid: Array, grad: Array, mode: str, aligned: bool, gradients: str
) -> Any:
    return thnn.SpatialGridSamplerBilinear_updateGradInput(
        input, None, grid, None, grad, padding_mode=mode, align_corners=aligned, gradients=gradients
    )


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """`torch.nn.functional.grid_sample`, for bilinear sampling of 2-D images."""
    check_tensors("grid_sample", input=input, grid=grid)
    if mode != "bilinear":
        raise NotImplementedError(f"grid_sample: mode is {mode!r}, expected 'bilinear'")
    if input.ndim == 5:
        raise NotImplementedError("grid_sample: input has 5 axes, expected (N, C, H, W)")
    return grid_sampler(input, grid, padding_mode, bool(align_corners))
