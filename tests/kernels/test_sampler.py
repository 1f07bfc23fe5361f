import re

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads
from support.pooling_cases import huge_plane
from support.sampler_cases import (
    GRIDS,
    check,
    check_random,
    definition,
    flow,
    gradients,
    identity,
    run,
    sample,
    scattered,
)


@pytest.mark.parametrize("make_grid", GRIDS)
def test_random_shapes_match_the_definition(make_grid, dtype, isa, rng):
    for planes in (1, 2, 3, 4, 5, 8, 9, 17, 19, 38):
        batch = int(rng.integers(1, 4))
        height, width, rows, columns = map(int, rng.integers(1, 36, 4))
        check_random(
            rng, dtype, (batch, planes, height, width), make_grid(rng, batch, rows, columns)
        )


@pytest.mark.parametrize("make_grid", GRIDS)
@pytest.mark.parametrize(
    ("shape", "rows", "columns"),
    [
        pytest.param((1, 1, 131, 150), 139, 157, id="one plane cut into bands"),
        pytest.param((1, 3, 90, 101), 83, 117, id="three planes cut into bands"),
        pytest.param((2, 3, 300, 290), 37, 101, id="spans that straddle samples"),
        pytest.param((1, 18, 140, 133), 41, 70, id="deep bands"),
        pytest.param((1, 300, 9, 11), 9, 21, id="planes outnumber points"),
        pytest.param((2, 21, 60, 70), 1, 13, id="few points"),
        pytest.param((1, 1, 600, 450), 70, 130, id="one plane, summed by pixel in bands"),
        pytest.param((3, 3, 70, 61), 83, 77, id="packs divided among threads"),
        pytest.param((1, 13, 60, 51), 53, 67, id="a short last stack"),
        pytest.param((5, 29, 20, 23), 31, 19, id="a last stack that is less deep"),
    ],
)
def test_divided_jobs_match_the_definition(shape, rows, columns, make_grid, dtype, isa, rng):
    check_random(rng, dtype, shape, make_grid(rng, shape[0], rows, columns))


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 1), (1, 23), (23, 1), (2, 2)])
@pytest.mark.parametrize("planes", [1, 6])
def test_thin_images(size, planes, dtype, isa, rng):
    check_random(rng, dtype, (2, planes, *size), 4 * scattered(rng, 2, 5, 19))


@pytest.mark.parametrize("planes", [1, 3, 8])
def test_every_width_up_to_two_vectors(planes, dtype, isa, rng):
    for width in range(1, 34):
        check_random(rng, dtype, (2, planes, 3, width), 1.5 * scattered(rng, 2, 5, width))


@pytest.mark.parametrize("planes", [1, 3, 8])
def test_an_earlier_call_leaves_nothing_in_the_borders(planes, dtype, isa, rng):
    x, grid = np.full((2, planes, 30, 31), np.nan, dtype), guarded(flow(rng, 2, 30, 31), dtype)
    run(x, grid, x)
    check_random(rng, dtype, (2, planes, 9, 19), 2 * scattered(rng, 2, 11, 17))


@pytest.mark.parametrize("size", [(3, 1920), (30001, 2), (1, 2**20 + 3)])
def test_long_axes_lose_no_bits_of_the_position(size, dtype, isa, rng):
    check_random(rng, dtype, (1, 1, *size), scattered(rng, 1, 7, 43))


def test_points_within_rounding_of_a_pixel_line_take_the_right_cell(dtype, isa, rng):
    grid = identity(2, 13, 201).copy()
    grid[1, :, 100, 0] = -np.logspace(-8, -20, 13)
    check_random(rng, dtype, (2, 2, 13, 201), grid)


@pytest.mark.parametrize("planes", [1, 3, 17])
def test_many_points_on_one_pixel_do_not_drift(planes, dtype, isa):
    x, grid = np.ones((1, planes, 4, 5), dtype), np.full((1, 300, 400, 2), 0.1, dtype)
    grad_output = np.full((1, planes, 300, 400), 0.1, dtype)
    grad_input, _ = on_any_threads(lambda: gradients(x, grid, grad_output))
    _, of_one_point, _ = definition(x, grid[:, :1, :1], grad_output[..., :1, :1])
    assert_close(grad_input, of_one_point * 300 * 400)


def test_crowded_cells_in_several_bands(dtype, isa, rng):
    check_random(rng, dtype, (1, 3, 40, 30), rng.normal(0, 0.15, (1, 130, 150, 2)))


def test_many_planes_do_not_drift(dtype, isa):
    x = np.broadcast_to(np.array([[0, 0.1], [0.3, 0.4]], dtype), (1, 100_000, 2, 2))
    _, grad_grid = gradients(x, np.zeros((1, 1, 1, 2), dtype), np.ones((1, 100_000, 1, 1), dtype))
    assert_close(grad_grid[0, 0, 0], [5000, 15000])


def test_slopes_of_a_bright_smooth_image_keep_their_digits(isa, rng):
    x = (1e4 + rng.standard_normal((1, 3, 20, 30))).astype(np.float32)
    check(x, 0.8 * scattered(rng, 1, 9, 31), rng.standard_normal((1, 3, 9, 31)))


def test_gradients_match_finite_differences(isa, rng):
    x, grid = rng.standard_normal((2, 3, 4, 5)), 1.3 * scattered(rng, 2, 3, 7)
    grad_output = rng.standard_normal((2, 3, 3, 7))
    for value, gradient in zip((x, grid), gradients(x, grid, grad_output), strict=True):
        assert_gradient(lambda: sample(x, grid), value, grad_output, gradient)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("planes", [1, 3, 18])
@pytest.mark.parametrize("points", [(9, 13), (1, 7)], ids=["many points", "too few to pack"])
def test_a_bad_pixel_touches_only_the_cells_that_hold_it(bad, planes, points, dtype, isa, rng):
    x = normal(rng, (16, planes, 4, 4), dtype)
    for n in range(16):
        x[n, -1, n // 4, n % 4] = bad
    grid = guarded(2 * scattered(rng, 16, *points), dtype)
    grad_output = normal(rng, (16, planes, *points), dtype)
    for got, want in zip(run(x, grid, grad_output), definition(x, grid, grad_output), strict=True):
        assert_close(got, want)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("planes", [1, 3, 18])
def test_a_bad_gradient_touches_only_its_own_cell(planes, dtype, isa, rng):
    x, grid = normal(rng, (8, planes, 6, 7), dtype), guarded(1.3 * scattered(rng, 8, 3, 9), dtype)
    grad_output = normal(rng, (8, planes, 3, 9), dtype)
    grad_output[:, -1, 1, ::4] = [np.nan, np.inf, np.inf]
    assert_close(run(x, grid, grad_output)[1], definition(x, grid, grad_output)[1])


@pytest.mark.parametrize("far", [np.inf, -np.inf, 3e38, -3e38, 1e10, 2.0**32, np.nan])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("width", [5, 2**20 + 1])
def test_a_far_or_nan_point_adds_nothing(far, axis, width, dtype, isa):
    x = np.zeros((1, 1, 2, width), dtype)
    x[..., :5] = np.arange(1, 11).reshape(2, 5)
    grid = np.array([[[[-1, -1], [0, 0], [-1, 1]]]], dtype)
    grid[0, 0, 1, axis] = far
    grad_input, grad_grid = gradients(x, grid, np.ones((1, 1, 1, 3), dtype))
    np.testing.assert_array_equal(sample(x, grid).ravel(), [1, np.nan if np.isnan(far) else 0, 6])
    assert grad_input[0, 0, :, 0].tolist() == [1, 1]
    assert np.count_nonzero(grad_input) == 2
    assert np.isfinite(grad_grid[0, 0, ::2]).all()
    assert np.isnan(far) or grad_grid[0, 0, 1].tolist() == [0, 0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(2, 1, 9, 17), (2, 5, 9, 17), (2, 5, 129, 257)])
@pytest.mark.parametrize("run_length", [1, 48], ids=["among inner points", "whole vectors"])
def test_far_points_of_every_size_are_outside(axis, shape, run_length, dtype, isa, rng):
    """Powers of two are the coordinates whose cell numbers could wrap round into the image."""
    powers = 2.0 ** np.arange(2, 72)
    far = np.concatenate([powers, -powers, -1.5 * powers, [np.inf, -np.inf, 3e38, np.nan]])
    x, grid = normal(rng, shape, dtype), guarded(0.8 * scattered(rng, 2, len(far), 53), dtype)
    grad_output = normal(rng, (*shape[:2], len(far), 53), dtype)
    grid[:, :, :run_length, axis] = 3
    output, grad_input, grad_grid = definition(x, grid, grad_output)
    output[:, :, -1, :run_length] = np.nan
    grid[:, :, :run_length, axis] = far[:, None]
    got = run(x, grid, grad_output)
    assert_close(got[0], output)
    assert_close(got[1], grad_input)
    assert_close(got[2][:, :-1], grad_grid[:, :-1])


def test_the_slope_on_a_pixel_line_is_that_of_the_cell_starting_there(dtype, isa):
    x, grid = guarded([[[[1, 2], [3, 4]]]], dtype), guarded([[[[1, 1], [2, -1]]]], dtype)
    output, _, grad_grid = run(x, grid, np.ones((1, 1, 1, 2), dtype))
    assert output.ravel().tolist() == [4, 1]
    assert grad_grid[0, 0].tolist() == [[-2, -2], [-1, 0.5]]


def test_a_plane_of_more_than_2_to_the_31_pixels(isa):
    assert sample(huge_plane()[None, None], np.ones((1, 1, 1, 2), np.float32)).item() == 7


@pytest.mark.parametrize(("batch", "rows", "columns"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_no_points_give_an_empty_output_and_a_zero_gradient(batch, rows, columns, dtype):
    x, grid = np.ones((batch, 2, 4, 4), dtype), np.ones((batch, rows, columns, 2), dtype)
    output = sample(x, grid)
    assert output.shape == (batch, 2, rows, columns)
    _, grad_input, _ = run(x, grid, output)
    np.testing.assert_array_equal(grad_input, np.zeros_like(x))


@pytest.mark.parametrize(
    ("x", "grid", "grad_output", "message"),
    [
        ((3, 4, 5), (2, 6, 7, 2), (2, 3, 6, 7), "input has shape (3, 4, 5), expected (N, C, H, W)"),
        ((2, 3, 0, 5), (2, 6, 7, 2), (2, 3, 6, 7), "expected (N, C, H, W), empty only in N"),
        (
            (2, 3, 4, 5),
            (6, 7, 2),
            (2, 3, 6, 7),
            "grid has shape (6, 7, 2), expected (N, oH, oW, 2)",
        ),
        ((2, 3, 4, 5), (1, 6, 7, 2), (2, 3, 6, 7), "(1, 6, 7, 2), expected (2, 6, 7, 2)"),
        ((2, 3, 4, 5), (2, 6, 7, 3), (2, 3, 6, 7), "(2, 6, 7, 3), expected (2, 6, 7, 2)"),
        ((2, 3, 4, 5), (2, 6, 7, 2), (2, 3, 7, 6), "gradOutput has shape (2, 3, 7, 6), expected"),
    ],
)
def test_errors_name_the_array_and_its_shapes(x, grid, grad_output, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        gradients(np.zeros(x), np.zeros(grid), np.zeros(grad_output))
