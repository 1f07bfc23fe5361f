"""The grid sampler's align_corners, padding_mode and gradients."""

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads
from support.sampler_cases import (
    GRIDS,
    backward,
    check_random,
    definition,
    gradients,
    identity,
    run,
    sample,
    scattered,
)


@pytest.fixture(
    params=[
        (False, "zeros"),
        (False, "border"),
        (False, "reflection"),
        (True, "border"),
        (True, "reflection"),
    ],
    ids=str,
)
def options(request):
    return dict(zip(("align_corners", "padding_mode"), request.param, strict=True))


def test_random_shapes_match_the_definition(options, dtype, isa, rng):
    for planes in (1, 2, 3, 5, 9, 19):
        batch, (height, width, rows, columns) = rng.integers(1, 3), rng.integers(1, 36, 4)
        grid = rng.choice([1, 2, 9]) * rng.choice(GRIDS)(rng, batch, rows, columns)
        check_random(rng, dtype, (batch, planes, height, width), grid, **options)


@pytest.mark.parametrize("planes", [1, 3])
def test_bands_find_the_points_that_padding_moves(planes, options, dtype, isa, rng):
    grid = identity(1, 251, 67) * [1.1, 5] + rng.normal(0, 0.01, (1, 251, 67, 2))
    check_random(rng, dtype, (1, planes, 131, 90), grid, **options)


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1920), (1, 2**20 + 3)])
def test_thin_and_long_images(size, options, dtype, isa, rng):
    check_random(rng, dtype, (1, 1, *size), 3 * scattered(rng, 1, 5, 19), **options)


@pytest.mark.parametrize("shape", [(1, 1, 4, 8), (2, 5, 5, 9)])
def test_points_on_pixel_lines_and_mirrors(shape, options, dtype, isa, rng):
    check_random(rng, dtype, shape, (48 * identity(shape[0], 49, 97)).round() / 8, **options)


def test_gradients_match_finite_differences(options, rng):
    x, grid = rng.standard_normal((2, 3, 4, 5)), 3 * scattered(rng, 2, 3, 7)
    grad_output = rng.standard_normal((2, 3, 3, 7))
    for value, gradient in zip((x, grid), gradients(x, grid, grad_output, **options), strict=True):
        assert_gradient(lambda: sample(x, grid, **options), value, grad_output, gradient)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(2, 1, 9, 17), (2, 5, 9, 17), (1, 1, 2, 2**20 + 1)])
def test_far_and_nan_points_disturb_no_other(axis, shape, options, dtype, isa, rng):
    powers = 2.0 ** np.arange(2, 60)
    far = np.concatenate([powers + 1.5, -powers - 2, [3e38, np.inf, -np.inf, np.nan]])
    x = normal(rng, shape, dtype)
    grid = guarded(0.8 * scattered(rng, shape[0], len(far), 21), dtype)
    grad_output = normal(rng, (*shape[:2], len(far), 21), dtype)
    grid[:, :, :17, axis] = far[:, None]
    got = run(x, grid, grad_output, **options)

    reflects = options["padding_mode"] == "reflection"
    lost = 3 if reflects else 1  # the last rows, whose points have no place
    grid[:, -lost:, :17, axis] = grad_output[:, :, -lost:, :17] = 0
    tame = grid if reflects else grid.clip(-9, 9)
    output, grad_input, grad_grid = definition(x, tame, grad_output, **options)
    output[:, :, -lost:, :17] = np.nan
    got[2][:, -lost:, :17] = 0
    for result, want in zip(got, (output, grad_input, grad_grid), strict=True):
        assert_close(result, want)


@pytest.mark.parametrize(("batch", "rows"), [(1, 90), (3, 5), (0, 5), (2, 0)])
def test_one_gradient_alone_has_the_same_bits(batch, rows, options, dtype, rng):
    x, grid = (
        normal(rng, (batch, 3, 70, 61), dtype),
        guarded(scattered(rng, batch, rows, 99), dtype),
    )
    given = x, grid, normal(rng, (batch, 3, rows, 99), dtype)
    both = gradients(*given, **options)
    for i, name in enumerate(("input", "grid")):
        assert gradients(*given, **options, gradients=name)[1 - i] is None
        alone = on_any_threads(lambda i=i, n=name: gradients(*given, **options, gradients=n)[i])
        np.testing.assert_array_equal(alone, both[i], strict=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"padding_mode": "edge"}, 'padding_mode is "edge", expected "zeros", "border" or'),
        ({"gradients": "none"}, 'gradients is "none", expected "both", "input" or "grid"'),
        ({"gradients": "grid", "gradInput": np.ones((1, 1, 2, 2))}, "gradInput is given"),
        ({"gradients": "input", "gradGrid": np.ones((1, 2, 2, 2))}, "gradGrid is given"),
    ],
)
def test_a_bad_option_is_refused(given, message):
    x = np.ones((1, 1, 2, 2))
    with pytest.raises(ValueError, match=message):
        backward(input=x, grid=np.zeros((1, 2, 2, 2)), gradOutput=x, **given)
