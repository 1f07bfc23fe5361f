"""The grid sampler's definition, and the grids that its tests try."""

import itertools

import numpy as np

import thnn_cy
from support.checks import assert_close, guarded, normal, on_any_threads, unwritten


def operator(x):
    return f"{'Volumetric' if x.ndim == 5 else 'Spatial'}GridSamplerBilinear"


def sample(x, *arrays, **options):
    return thnn_cy.updateOutput(operator(x), x, *arrays, **options)


def backward(input, *arrays, **options):
    return thnn_cy.updateGradInput(operator(input), input, *arrays, **options)


def gradients(x, grid, grad_output, **options):
    return backward(x, None, grid, None, grad_output, **options)


def mirrored(c, low, high):
    """c between two mirrors, and the sign of its derivative."""
    c = np.fmod(c, 2 * (high - low))
    c = c - 2 * (high - low) * np.round(c / (2 * (high - low)))
    inside = np.where(c < low, 2 * low - c, np.where(c > high, 2 * high - c, c))
    return inside, np.where((c < low) | (c > high), -1, 1)


def keys(way):
    """The cubic kernel at a signed distance, and its derivative."""
    near, far = np.poly1d([1.25, -2.25, 0, 1]), np.poly1d([-0.75, 3.75, -6, 3])
    size = abs(way)
    return (
        np.where(size <= 1, near(size), far(size)),
        np.sign(way) * np.where(size <= 1, near.deriv()(size), far.deriv()(size)),
    )


def taps(c, size, mode="bilinear", align_corners=True, padding_mode="zeros", coordinates=""):
    """Along one axis: each tap's pixel, its weight, and the weight's derivative."""
    edge, pace = 0 if align_corners else 0.5, 1
    mirrors = -edge, max(size - 1 + edge, 0.5)
    if padding_mode == "reflection":
        c, pace = mirrored(c, *(mirrors if coordinates == "pixels" else (-1, 1)))
    if coordinates != "pixels":
        scale = (size - align_corners) / 2
        c, pace = (c + 1) * scale - edge, pace * scale
    if padding_mode != "zeros" and mode != "bicubic":
        c, pace = c.clip(0, size - 1), pace * ((c > 0) & (c < size - 1))
    c = c.clip(-9, size + 9)
    cell = np.floor(c)
    if mode == "nearest":
        return [(np.rint(c), np.ones_like(c), np.zeros_like(c))]
    if mode == "bilinear":
        return [(cell, 1 - (c - cell), -pace + 0 * c), (cell + 1, c - cell, pace + 0 * c)]
    found = []
    for pixel in (cell - 1, cell, cell + 1, cell + 2):
        weight, slope = keys(c - pixel)
        at = mirrored(pixel, *mirrors)[0] if padding_mode == "reflection" else pixel
        found.append(
            (at if padding_mode == "zeros" else at.clip(0, size - 1), weight, slope * pace)
        )
    return found


def definition(x, grid, grad_output, fill=0, **options):
    """The output, gradInput and gradGrid in float64, one pixel of the windows at a time."""
    sizes = x.shape[:1:-1]
    image, grad = (np.moveaxis(each, 1, -1).astype(np.float64) for each in (x, grad_output))
    samples = np.indices(grid.shape[:-1])[0]
    output, grad_image, grad_grid = (np.zeros(each.shape) for each in (grad, image, grid))
    axes = [taps(grid[..., a].astype(np.float64), n, **options) for a, n in enumerate(sizes)]
    for corner in itertools.product(*axes):
        pixels, weights, slopes = map(np.array, zip(*corner, strict=True))
        inside = ((pixels >= 0) & (sizes > pixels.T).T).all(0)
        at = (samples[inside], *pixels[::-1, inside].astype(np.int64))
        values = np.full(grad.shape, float(fill))
        values[inside] = image[at]
        share = weights.prod(0)[..., None]
        output += share * values
        np.add.at(grad_image, at, (share * grad)[inside])
        for a in range(len(sizes) * (options.get("mode") != "nearest")):
            grad_grid[..., a] += (
                slopes[a] * np.delete(weights, a, 0).prod(0) * (values * grad).sum(-1)
            )
    return np.moveaxis(output, -1, 1), np.moveaxis(grad_image, -1, 1), grad_grid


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
    return rng.uniform(-1.2, 1.2, (*shape, len(shape) - 1))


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
    grad_output = normal(rng, shape[:2] + grid.shape[1:-1], dtype)
    check(normal(rng, shape, dtype), grid, grad_output, **options)
