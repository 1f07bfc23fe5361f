"""thnn_cy.warp, which takes a picture as (H, W, C) with a flow or two maps."""

import re

import numpy as np
import pytest
from support.checks import assert_close, guarded, on_any_threads
from support.sampler_cases import definition

from thnn_cy import warp

MODES = ["bilinear", "nearest", "bicubic"]


def defined(picture, maps, **options):
    x = np.atleast_3d(picture).transpose(2, 0, 1)[None]
    nothing = np.zeros((*x.shape[:2], *maps.shape[:2]))
    output = definition(x, maps[None], nothing, coordinates="pixels", **options)[0]
    return output[0].transpose(1, 2, 0).reshape(maps.shape[:2] + picture.shape[2:])


def own_positions(height, width):
    return np.indices((height, width))[::-1].transpose(1, 2, 0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_bytes_are_the_rounded_definition(mode, padding_mode, isa, rng):
    for planes in [(), (1,), (2,), (3,), (4,), (6,)]:
        size = rng.choice([1, 2, 3, 5, 17], 2)
        picture = guarded(rng.integers(0, 256, (*size, *planes)), np.uint8)
        maps = guarded(rng.uniform(-3, size[::-1] + 3, (*rng.integers(1, 30, 2), 2)), np.float32)
        options = {
            "mode": mode,
            "padding_mode": padding_mode,
            "fill": 99 * (padding_mode == "zeros"),
        }
        got = warp(picture, maps=maps, **options)
        assert got.dtype == np.uint8
        np.testing.assert_allclose(got, defined(picture, maps, **options).clip(0, 255), 0, 0.501)


@pytest.mark.parametrize("planes", [(), (3,), (9,)])
def test_flows_and_maps_in_either_form_agree(planes, dtype, isa, rng):
    picture = guarded(rng.standard_normal((37, 61, *planes)), dtype)
    flow = guarded(rng.integers(-40, 40, (37, 61, 2)) / 8, dtype)
    maps = flow + own_positions(37, 61)
    want = defined(picture, maps)
    for name, field in {"flow": flow, "maps": maps}.items():
        pair = guarded(field[..., 0]), guarded(field[..., 1])
        for given in (field, pair, (field[..., 0], field[..., 1])):
            assert_close(warp(picture, **{name: given}), want)


def test_a_large_picture_is_the_same_on_any_threads(rng):
    picture = rng.integers(0, 256, (150, 201, 3), np.uint8)
    got = on_any_threads(lambda: warp(picture[:, ::-1], flow=np.full((150, 201, 2), [2, -1])))
    np.testing.assert_array_equal(got[1:, :-2], picture[:-1, -3::-1])
    assert not got[0].any()
    assert not got[:, -2:].any()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("repeats", [1, 7])
def test_far_positions_give_the_fill_and_nan_gives_zero(mode, repeats, isa):
    x = np.array([[np.inf, -np.inf, 1e300, -(2.0**32), np.nan, 1] * repeats])
    got = warp(guarded(np.full((5, 5), 7), np.uint8), maps=(x, np.ones_like(x)), mode=mode, fill=9)
    assert got.tolist() == [[9, 9, 9, 9, 0, 7] * repeats]


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_points_that_keep_off_the_last_pixels(mode, kind, isa, rng):
    """Only such runs of points may read a whole word or quad at each pixel."""
    maps = guarded(rng.uniform([-3, -3], [16, 6], (23, 47, 2)), np.float32)
    for planes, options in enumerate([{}, {"padding_mode": "border"}, {"fill": 99}, {}], 1):
        picture = guarded(rng.integers(0, 256, (11, 13, planes)), kind)
        got, want = (each(picture, maps=maps, mode=mode, **options) for each in (warp, defined))
        np.testing.assert_allclose(got, want, 0, 0.501 if kind == np.uint8 else 1e-4)


def test_empty_maps_give_an_empty_picture():
    assert warp(np.ones((2, 2, 3)), maps=np.ones((0, 4, 2))).shape == (0, 4, 3)


FIELD = np.zeros((4, 5, 2))


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, "expected either flow or maps", {"flow": None}),
        (TypeError, "expected either flow or maps", {"maps": FIELD}),
        (TypeError, "picture is int64, expected uint8", {"picture": np.ones((2, 2), np.int64)}),
        (TypeError, "flow is complex128, expected real", {"flow": FIELD * 1j}),
        (ValueError, "picture has shape (0, 3)", {"picture": np.ones((0, 3))}),
        (ValueError, "flow has shape (2, 5, 4), expected (H, W, 2)", {"flow": FIELD.T}),
        (ValueError, "flow has shape (5, 2) and (4, 2)", {"flow": (FIELD[0], FIELD[:, 0])}),
        (ValueError, 'mode is "linear", expected "bilinear"', {"mode": "linear"}),
        (ValueError, "fill is 256, expected 0 to 255", {"fill": 256}),
    ],
)
def test_bad_arguments_are_refused(error, message, arguments):
    with pytest.raises(error, match=re.escape(f"warp: {message}")):
        warp(**{"picture": np.ones((4, 5), np.uint8), "flow": FIELD} | arguments)
