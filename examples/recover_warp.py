"""Warps a photograph, and recovers the warp by gradient descent through the sampler.

The warp is a small lattice of displacements. The sampler spreads the lattice over the image and
then resamples the photograph, so each step uses both of its gradients.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.typing import NDArray

import thnn_cy

Array = NDArray[np.float32]

SAMPLER = "SpatialGridSamplerBilinear"
LATTICE = 5
# Coarse to fine, so that a large displacement is found before the detail can mislead.
# Each stage shrinks the images by a factor, and has a lattice of so many points a side.
STAGES = ((32, 2), (16, 3), (16, LATTICE), (8, LATTICE), (4, LATTICE), (2, LATTICE))
STEPS = 120


def identity_grid(height: int, width: int) -> Array:
    """The (1, height, width, 2) points at which sampling leaves an image as it is."""
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    return np.stack([x, y], axis=-1)[None].astype(np.float32)


def warp(image: Array, lattice: Array, identity: Array) -> tuple[Array, Array]:
    """Returns the warped image and the grid that it was sampled at."""
    grid = identity + thnn_cy.updateOutput(SAMPLER, lattice, identity).transpose(0, 2, 3, 1)
    return thnn_cy.updateOutput(SAMPLER, image, grid), grid


def loss_and_gradient(
    image: Array, target: Array, lattice: Array, identity: Array
) -> tuple[float, Array]:
    """The mean squared difference from the target, and its gradient in the lattice."""
    warped, grid = warp(image, lattice, identity)
    difference = warped - target
    _, grad_grid = thnn_cy.updateGradInput(
        SAMPLER, input=image, grid=grid, gradOutput=difference * (2 / difference.size)
    )
    grad_lattice, _ = thnn_cy.updateGradInput(
        SAMPLER, input=lattice, grid=identity, gradOutput=grad_grid.transpose(0, 3, 1, 2)
    )
    return float(np.mean(difference**2)), grad_lattice


def shrink(image: Array, factor: int) -> Array:
    """Averages blocks of pixels, with a convolution that takes the colours as its batch."""
    box = np.full((1, 1, factor, factor), factor**-2, np.float32)
    small: Array = thnn_cy.updateOutput(
        "SpatialConvolutionMM", input=image.swapaxes(0, 1), weight=box, dW=factor, dH=factor
    )
    return small.swapaxes(0, 1)


def recover(image: Array, target: Array) -> tuple[Array, list[float]]:
    """Fits a lattice with Adam, starting from no warp. Also returns each step's loss."""
    lattice: Array = np.zeros((1, 2, 2, 2), np.float32)
    losses = []
    for factor, points in STAGES:
        lattice = thnn_cy.updateOutput(SAMPLER, lattice, identity_grid(points, points))
        small, small_target = shrink(image, factor), shrink(target, factor)
        identity = identity_grid(*small.shape[2:])
        mean, square = np.zeros_like(lattice), np.zeros_like(lattice)
        for step in range(1, STEPS + 1):
            loss, gradient = loss_and_gradient(small, small_target, lattice, identity)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = 0.25 / small.shape[3] * (1 - step / STEPS)
            lattice -= rate * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step) + 1e-20)
            losses.append(loss)
        stage = f"1/{factor} size, {points}x{points} lattice"
        print(f"{stage}: loss {losses[-STEPS]:.5f} -> {losses[-1]:.5f}")
    return lattice, losses


def draw(path: Path, image: Array, target: Array, fitted: Array, losses: list[float]) -> None:
    figure = Figure(figsize=(12, 8.8), layout="constrained")
    pictures = {
        "Target: a secret warp": target,
        "Before: the photograph": image,
        "After: the recovered warp": fitted,
        "Error before": abs(image - target),
        "Error after": abs(fitted - target),
    }
    panels = list(figure.subplots(2, 3).flat)
    curve = panels.pop(3)
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture[0].transpose(1, 2, 0).clip(0, 1))
        panel.set(title=title, xticks=[], yticks=[])
    curve.semilogy(losses)
    curve.set(title="Mean squared error, coarse to fine", xlabel="step", box_aspect=1)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("recover_warp.png"))
    path = parser.parse_args().output

    photograph = imread(Path(get_data_path(), "sample_data", "grace_hopper.jpg"))
    image = (photograph[:512, :512] / 255).transpose(2, 0, 1)[None].astype(np.float32, order="C")
    size = image.shape[3]
    identity = identity_grid(size, size)

    # A turn of about 9 degrees, a zoom, and a random push at each point of the lattice.
    x, y = identity_grid(LATTICE, LATTICE)[0].transpose(2, 0, 1)
    push = np.random.default_rng(0).normal(0, 0.04, (1, 2, LATTICE, LATTICE))
    secret = (np.stack([0.13 * y - 0.17 * x, -0.13 * x - 0.17 * y]) + push).astype(np.float32)
    target, true_grid = warp(image, secret, identity)

    lattice, losses = recover(image, target)

    fitted, grid = warp(image, lattice, identity)
    before, after = (
        np.linalg.norm(guess - true_grid, axis=-1).mean() * (size - 1) / 2
        for guess in (identity, grid)
    )
    print(f"Mean error of the warp: {before:.2f} pixels before, {after:.2f} after")
    draw(path, image, target, fitted, losses)
    print(f"Wrote {path}")
    if not after < 1:
        raise SystemExit("The warp was not recovered")


if __name__ == "__main__":
    main()
