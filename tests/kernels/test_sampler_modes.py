"""The grid sampler's volumes, modes, coordinates, fill and layouts, in every combination."""

import itertools
import re

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads
from support.sampler_cases import (
    backward,
    check_random,
    definition,
    gradients,
    run,
    sample,
    scattered,
)

from thnn_cy._core.invoke import latest_report

WINDOWS = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
PADDINGS = ["zeros", "border", "reflection"]
every_window = pytest.mark.parametrize(("axes", "mode"), WINDOWS)


def channels_last(array):
    return np.moveaxis(guarded(np.moveaxis(array, 1, -1), array.dtype), -1, 1)


def is_channels_last(array):
    return np.moveaxis(array, 1, -1).flags.c_contiguous


def own_positions(size):
    """The grid, in pixels, that leaves an image as it is."""
    return np.moveaxis(np.indices(size)[::-1], 0, -1)[None]


def random_job(rng, dtype, axes, planes, padding_mode):
    """The arrays and options of a small call, some of whose axes may be thinner than a window."""
    size = rng.choice([1, 2, 3, 4, 5, 9, 14], axes)
    points = int(rng.integers(1, 3)), *rng.integers(1, 20 if axes == 2 else 7, axes)
    grid = rng.choice([0.9, 1.5, 5]) * scattered(rng, *points)
    options = {"padding_mode": padding_mode, "align_corners": bool(rng.integers(2))}
    if rng.integers(2):
        grid, options["coordinates"] = (grid + 1) * size[::-1] / 2, "pixels"
    if padding_mode == "zeros" and rng.integers(2):
        options["fill"] = 1.5
    x, grad = (normal(rng, (points[0], planes, *each), dtype) for each in (size, points[1:]))
    return x, guarded(grid, dtype), grad, options


def assert_results(got, want):
    for result, expected in zip(got, want, strict=True):
        # Slopes that cancel exactly, as on an image of one pixel, are left with rounding errors.
        assert_close(np.append(result, result.dtype.type(1)), np.append(expected, 1))


@every_window
@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_both_layouts_match_the_definition(axes, mode, padding_mode, dtype, isa, rng):
    for planes in (1, 2, 3, 4, 7, 19, 70):
        x, grid, grad, options = random_job(rng, dtype, axes, planes, padding_mode)
        options["mode"] = mode
        want = definition(x, grid, grad, **options)
        assert_results(run(x, grid, grad, **options), want)
        x, grad = channels_last(x), channels_last(grad)
        got = sample(x, grid, **options), *gradients(x, grid, grad, **options)
        assert_results(got, want)
        assert x.flags.c_contiguous or all(map(is_channels_last, got[:2]))


@every_window
@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize("planes", [1, 9])
def test_divided_jobs_match_the_definition(axes, mode, padding_mode, planes, dtype, rng):
    size = (29, 15, 17) if axes == 3 else (91, 67)
    grid = own_positions(size) * 1.2 - 3 + rng.normal(0, 0.4, (1, *size, axes))
    options = {"mode": mode, "padding_mode": padding_mode, "coordinates": "pixels"}
    check_random(rng, dtype, (1, planes, *size), grid, **options)


@pytest.mark.parametrize(("mode", "planes"), [("bilinear", 3), ("nearest", 3), ("bilinear", 9)])
def test_a_steep_grid_is_taken_in_tiles(mode, planes, dtype, rng):
    grid = own_positions((34, 517)) @ np.array([[0.3, 0.61], [-0.7, 0.4]]) + rng.random(2)
    check_random(rng, dtype, (1, planes, 330, 150), grid, mode=mode, coordinates="pixels")


@every_window
@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_gradients_match_finite_differences(axes, mode, padding_mode, rng):
    options = {"mode": mode, "padding_mode": padding_mode, "fill": 2 * (padding_mode == "zeros")}
    x = rng.standard_normal((1, 2, *(3, 4, 5)[-axes:]))
    grid = 1.5 * scattered(rng, 1, *(1, 2, 7)[-axes:])
    grad = rng.standard_normal((1, 2, *grid.shape[1:-1]))
    for value, gradient in zip((x, grid), gradients(x, grid, grad, **options), strict=True):
        assert_gradient(lambda: sample(x, grid, **options), value, grad, gradient)


@every_window
@pytest.mark.parametrize("fill", [0, -7, np.nan])
def test_whole_pixels_come_out_exactly_and_the_rest_is_the_fill(axes, mode, fill, dtype, isa, rng):
    size = (3, 5, 6)[-axes:]
    x = normal(rng, (1, 2, *size), dtype)
    want = np.pad(x, [(0, 0)] * 2 + [(3, 3)] * axes, constant_values=fill)
    grid = (own_positions(want.shape[2:]) - 3).astype(dtype)
    for image in (x, channels_last(x)):
        got = sample(image, grid, mode=mode, coordinates="pixels", fill=fill)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("rows", [1, 2])
def test_halfway_between_two_pixels_the_even_one_is_nearest(rows, dtype, isa):
    x = np.broadcast_to(np.arange(40, dtype=dtype), (1, 1, rows, 40))
    halves = np.arange(39) + 0.5
    for coordinates, at in {"pixels": halves, "normalized": halves[:32] / 16 - 1}.items():
        grid = np.stack([at, 0 * at], -1, dtype=dtype)[None, None]
        image = x if coordinates == "pixels" else x[..., :33]
        got = sample(image, grid, mode="nearest", coordinates=coordinates)
        assert got.ravel().tolist() == np.rint(halves[: len(at)]).tolist()
    grid = np.stack([(halves[:31] + 0.5) / 16 - 1, 0 * halves[:31]], -1, dtype=dtype)[None, None]
    got = sample(x[..., :32], grid, mode="nearest", align_corners=False)
    assert got.ravel().tolist() == np.rint(halves[:31]).tolist()


@every_window
@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize("coordinates", ["normalized", "pixels"])
def test_far_and_nan_points_disturb_no_other(
    axes, mode, padding_mode, coordinates, dtype, isa, rng
):
    options = {"mode": mode, "padding_mode": padding_mode, "coordinates": coordinates}
    powers = 2.0 ** np.arange(3, 70, 3)
    far = np.concatenate([powers + 1.25, -powers - 2, [3e38, np.inf, -np.inf, np.nan]])
    lost = 3 if padding_mode == "reflection" else 1  # the last points, which have no place
    x = normal(rng, (1, 3, *(4, 5, 7)[-axes:]), dtype)
    grid = guarded(scattered(rng, 1, *(1, 3, len(far))[-axes:]), dtype)
    grad = normal(rng, (1, 3, *grid.shape[1:-1]), dtype)
    grid[..., 1, :, rng.integers(axes)] = far
    tame, quiet = np.nan_to_num(grid, posinf=99, neginf=-99), grad.copy()
    quiet[..., 1, -lost:] = 0
    want = definition(x, tame, quiet, **options)
    want[0][..., 1, -lost:] = np.nan
    for image in (x, channels_last(x)):
        got = run(image, grid, grad, **options)
        got[2][..., 1, -lost:, :] = 0
        assert_results(got, want)


@pytest.mark.filterwarnings("ignore:invalid value")
@every_window
@pytest.mark.parametrize("planes", [1, 3, 18])
def test_a_nan_touches_only_the_windows_that_hold_it(axes, mode, planes, dtype, isa, rng):
    x = normal(rng, (6, planes, *(3, 5, 5)[-axes:]), dtype)
    grid = guarded(2 * scattered(rng, 6, *(2, 7, 9)[-axes:]), dtype)
    grad = normal(rng, (6, planes, *grid.shape[1:-1]), dtype)
    for n in range(6):
        x[n, -1].flat[rng.integers(x[0, 0].size)] = np.nan
    want = definition(x, grid, grad, mode=mode)
    for image in (x, channels_last(x)):
        assert_results(run(image, grid, grad, mode=mode), want)


@every_window
@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_an_axis_too_long_for_the_lanes(axes, mode, padding_mode, dtype, rng):
    size = (1,) * (axes - 1) + (2**20 + 3,)
    x = np.zeros((1, 1, *size), dtype)
    x[..., :9], x[..., -9:] = rng.standard_normal((2, 9))
    grid = guarded(0.4 * scattered(rng, 1, *size[:-1], 41), dtype)
    grid[..., 0] = rng.integers(-32, 32, 41) / 8 + size[-1] * rng.integers(0, 2, 41)
    grad = normal(rng, (1, 1, *grid.shape[1:-1]), dtype)
    options = {"mode": mode, "padding_mode": padding_mode, "coordinates": "pixels"}
    assert_results(run(x, grid, grad, **options), definition(x, grid, grad, **options))


@every_window
def test_many_points_on_one_pixel_do_not_drift(axes, mode, dtype):
    x = np.ones((1, 1, *(4,) * axes), dtype)
    grid = np.full((1, *(1, 300, 200)[-axes:], axes), 0.1, dtype)
    grad = np.full((1, 1, *grid.shape[1:-1]), 0.1, dtype)
    got = on_any_threads(lambda: gradients(x, grid, grad, mode=mode))[0]
    of_one_point = definition(x, grid[..., :1, :1, :], grad[..., :1, :1], mode=mode)[1]
    assert_close(got, of_one_point * 300 * 200)


@pytest.mark.parametrize("planes", [3, 8])
def test_each_array_may_have_its_own_layout(planes, dtype, rng):
    x, grid = normal(rng, (2, planes, 9, 11), dtype), guarded(scattered(rng, 2, 5, 7), dtype)
    grad = normal(rng, (2, planes, 5, 7), dtype)
    want = definition(x, grid, grad)
    for of_x, of_y, of_grad_x in itertools.product([np.copy, channels_last], repeat=3):
        output = sample(of_x(x), grid, of_y(grad))
        assert_results((output, *backward(of_x(x), of_grad_x(x), grid, None, of_y(grad))), want)


def test_a_cropped_or_flipped_photograph_stays_channels_last(dtype, rng):
    picture, grid = normal(rng, (9, 11, 4), dtype), guarded(scattered(rng, 1, 5, 7), dtype)
    for view in (picture, picture[..., :3], picture[2:, ::-1, ::-1]):
        x = view.transpose(2, 0, 1)[None]
        output = sample(x, grid)
        assert latest_report()[0] == "channels-last gather"
        assert is_channels_last(output)
        assert_close(output, sample(x.copy(), grid))


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        (2, {"mode": "cubic"}, 'mode is "cubic", expected "bilinear", "nearest" or "bicubic"'),
        (3, {"mode": "bicubic"}, 'mode is "bicubic", expected "bilinear" or "nearest"'),
        (3, {"coordinates": "voxels"}, 'expected "normalized" or "pixels"'),
        (2, {"fill": 1, "padding_mode": "border"}, 'expected 0 with padding_mode="border"'),
        (2, {"fill": 1e39}, "fill is 1e+39, expected a number that float32 holds"),
    ],
)
def test_a_bad_option_is_refused(axes, options, message):
    x = np.ones((1,) * (axes + 2), np.float32)
    with pytest.raises(ValueError, match=re.escape(message)):
        sample(x, x.repeat(axes, -1), **options)
