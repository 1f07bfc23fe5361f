"""The grid sampler's definition, and the grids that its tests try."""

import itertools

import numpy as np

from support.checks import assert_close, guarded, normal, on_any_threads, unwritten
from thnn_cy import SpatialGridSamplerBilinear_updateGradInput as backward
from thnn_cy import SpatialGridSamplerBilinear_updateOutput as sample


def gradients(x, grid, grad_output, **options):
    return backward(x, None, grid, None, grad_output, **options)


def positions(grid, size, align_corners=True, padding_mode="zeros"):
    """Where the points lie in pixels, and how fast they move with the grid."""
    c, scale = grid.astype(np.float64), (size - align_corners) / 2
    pace = np.broadcast_to(scale, c.shape)
    if padding_mode == "reflection":
        c = c - 4 * np.round(c / 4)
        c, pace = np.where(abs(c) > 1, 2 * np.sign(c) - c, c), np.where(abs(c) > 1, -pace, pace)
    pixel = (c + 1) * scale - (0 if align_corners else 0.5)
    if padding_mode == "zeros":
        return pixel, pace
    return pixel.clip(0, size - 1), pace * ((pixel > 0) & (pixel < size - 1))


def definition(x, grid, grad_output, **options):
    """The output, gradInput and gradGrid in float64, one corner of the cells at a time."""
    batch, _, height, width = x.shape
    pixel, pace = positions(grid, np.array([width, height]), **options)
    cell = np.floor(pixel).astype(np.int64)
    shares = (1 - (pixel - cell), pixel - cell)
    image = x.astype(np.float64).transpose(0, 2, 3, 1)
    grad = grad_output.astype(np.float64).transpose(0, 2, 3, 1)
    samples = np.broadcast_to(np.arange(batch)[:, None, None], grid.shape[:3])
    output, grad_image, grad_grid = (
        np.zeros(grad.shape),
        np.zeros(image.shape),
        np.zeros(grid.shape),
    )
    for down, right in itertools.product((0, 1), repeat=2):
        row, column = cell[..., 1] + down, cell[..., 0] + right
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        at = (samples[inside], row[inside], column[inside])
        along_x, along_y = shares[right][inside][:, 0], shares[down][inside][:, 1]
        share = (along_x * along_y)[:, None]
        output[inside] += share * image[at]
        np.add.at(grad_image, at, share * grad[inside])
        slope = np.stack([(2 * right - 1) * along_y, (2 * down - 1) * along_x], axis=1)
        grad_grid[inside] += slope * (image[at] * grad[inside]).sum(axis=1, keepdims=True)
    return output.transpose(0, 3, 1, 2), grad_image.transpose(0, 3, 1, 2), grad_grid * pace


def identity(batch, rows, columns):
    points = np.stack(np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows)), axis=-1)
    return np.broadcast_to(points, (batch, rows, columns, 2))


def rotated(rng, *shape):
    angle = rng.uniform(-np.pi, np.pi, shape[0])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.einsum("nhwi,ijn->nhwj", identity(*shape), turn * rng.uniform(0.7, 1.4))


def flow(rng, *shape):
    return identity(*shape) + rng.normal(0, 0.02, (*shape, 2))


def scattered(rng, *shape):
    return rng.uniform(-1.2, 1.2, (*shape, 2))


GRIDS = [rotated, flow, scattered]


def run(x, grid, grad_output, **options):
    results = tuple(unwritten(like.shape, x.dtype) for like in (grad_output, x, grid))
    sample(x, grid, results[0], **options)
    backward(x, results[1], grid, results[2], grad_output, **options)
    return results


def check(x, grid, grad_output, **options):
    x, grid, grad_output = (guarded(array, x.dtype) for array in (x, grid, grad_output))
    results = on_any_threads(lambda: run(x, grid, grad_output, **options))
    for got, want in zip(results, definition(x, grid, grad_output, **options), strict=True):
        assert_close(got, want)


def check_random(rng, dtype, shape, grid, **options):
    grad_output = normal(rng, shape[:2] + grid.shape[1:3], dtype)
    check(normal(rng, shape, dtype), grid, grad_output, **options)
