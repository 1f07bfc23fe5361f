"""The max pooling engine, through VolumetricDilatedMaxPooling."""

import itertools

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.pooling_cases import INF, NAN, ROWS, awkward, by_axis, huge_plane, leading_axes

from thnn_cy import VolumetricDilatedMaxPooling_updateGradInput as backward
from thnn_cy import VolumetricDilatedMaxPooling_updateOutput as forward


def scalars(kernel, stride=1, pad=0, dilation=1, ceil=False):
    """The keyword arguments, from numbers or (T, H, W) triples."""
    return by_axis("THW", k=kernel, d=stride, p=pad, dilation=dilation) | {"ceilMode": ceil}


def tap_positions(size, axis, window):
    """An (outputs, kernel) array of input positions."""
    kernel, stride, pad, dilation = (window[name + axis] for name in ("k", "d", "p", "dilation"))
    room = size + 2 * pad - dilation * (kernel - 1) - 1
    count = (-(-room // stride) if window["ceilMode"] else room // stride) + 1
    count -= (count - 1) * stride >= size + pad
    return np.arange(count)[:, None] * stride - pad + np.arange(kernel) * dilation


def define_forward(x, window):
    sizes = x.shape[-3:]
    taps = [tap_positions(size, axis, window) for size, axis in zip(sizes, "THW", strict=True)]
    planes = x.reshape(*x.shape[:-3], -1)
    best = np.full(x.shape[:-3] + tuple(map(len, taps)), -INF, x.dtype)
    index = np.full(best.shape, -1)
    for tap in itertools.product(*(positions.T for positions in taps)):
        t, h, w = np.ix_(*tap)
        inside = (t >= 0) & (t < sizes[0]) & (h >= 0) & (h < sizes[1]) & (w >= 0) & (w < sizes[2])
        at = np.where(inside, (t * sizes[1] + h) * sizes[2] + w, 0)
        value = planes[..., at]
        wins = inside & ((value > best) | np.isnan(value) | (index < 0))
        best, index = np.where(wins, value, best), np.where(wins, at, index)
    return best, index


def define_backward(x, gradient, indices):
    volume = np.prod(x.shape[-3:])
    starts = np.arange(0, x.size, volume).reshape(*x.shape[:-3], 1, 1, 1)
    taken = indices >= 0
    return np.bincount((starts + indices)[taken], gradient[taken], x.size).reshape(x.shape)


def check_both_passes(rng, x, window):
    want, want_indices = define_forward(x, window)

    def pool():
        indices = guarded(np.full(want.shape, -7), np.int64)
        return forward(x, unwritten(want.shape, x.dtype), indices, **window)

    output, indices = on_any_threads(pool)
    np.testing.assert_array_equal(indices, want_indices, err_msg=f"{x.shape} {window}")
    assert output.tobytes() == want.tobytes()
    alone = on_any_threads(
        lambda: forward(x, unwritten(want.shape, x.dtype), **window, with_indices=False)[0]
    )
    np.testing.assert_array_equal(alone, want, err_msg=f"{x.shape} {window}")
    gradient = normal(rng, want.shape, x.dtype)
    got = on_any_threads(
        lambda: backward(x, gradient, unwritten(x.shape, x.dtype), indices, **window)
    )
    assert_close(got, define_backward(x, gradient, indices))


def random_case(rng):
    while True:
        kernel = rng.choice([1, 2, 2, 3, 3, 4, 5], 3)
        stride = rng.choice([1, 1, 2, 2, 3, 5], 3)
        dilation = rng.choice([1, 1, 1, 2, 3], 3)
        pad = rng.integers(0, kernel // 2 + 1)
        window = scalars(kernel, stride, pad, dilation, bool(rng.integers(2)))
        sizes = rng.integers(1, [8, 16, rng.choice([4, 12, 80])])
        if all(len(tap_positions(n, axis, window)) for n, axis in zip(sizes, "THW", strict=True)):
            return (*leading_axes(rng), *sizes), window


@pytest.mark.parametrize("values", [normal, awkward])
def test_random_shapes_match_the_definition(values, dtype, isa, rng):
    for _ in range(60):
        shape, window = random_case(rng)
        check_both_passes(rng, values(rng, shape, dtype), window)


LARGE = {
    "one plane in several tiles": ((1, 20, 70, 75), scalars(3, 1, 1, 2)),
    "one plane at stride 2": ((1, 21, 90, 101), scalars(3, 2, 1, ceil=True)),
    "one plane at stride 3": ((1, 12, 100, 130), scalars(3, 3, 1)),
    "padded windows that share no rows": ((2, 5, 61, 101), scalars(2, 2, 1)),
    "the same in narrow planes": ((19, 5, 62, 11), scalars(3, 3, 1, ceil=True)),
    "one narrow plane": ((1, 50, 300, 5), scalars(2, 2, 1)),
    "rows in several tiles": ((2, 2, 5, 4200), scalars((2, 2, 3), (1, 1, 2), (0, 1, 1))),
    "one long row": ((1, 1, 1, 50_001), scalars((1, 1, 5), (1, 1, 3), (0, 0, 2))),
    "long dilated rows": ((3, 1, 1, 5003), scalars((1, 1, 5), (1, 1, 2), (0, 0, 2), (1, 1, 3))),
    "one long column": ((1, 50_001, 1, 1), scalars((3, 1, 1), 1, (1, 0, 0))),
    "skipped rows": ((2, 9, 200, 60), scalars(3, (2, 4, 2), 1, (2, 6, 2))),
    "only odd rows": ((19, 3, 41, 9), scalars(3, 2, 1, 2, ceil=True)),
    "only every third row of narrow planes": ((19, 3, 40, 3), scalars(2, (1, 6, 1), 1, (1, 3, 1))),
    "one window over spaced rows": ((19, 2, 9, 13), scalars((2, 3, 3), (1, 7, 3), 0, (1, 4, 1))),
    "planes shorter than a vector": ((301, 1, 1, 3), scalars((1, 1, 2), 1, (0, 0, 1))),
    "many small planes": ((7, 43, 4, 7, 7), scalars(3, 2, 1)),
    "tall narrow planes": ((17, 5, 400, 6), scalars(3, (1, 1, 3), 1)),
    "whole planes": ((67, 4, 7, 7), scalars((4, 7, 7))),
    "windows of mostly padding": ((2, 2, 3, 4), scalars((1, 1, 201), 1, (0, 0, 100))),
}
# Without padding, windows that share little are pooled whole, each in a lane of its own.
LARGE |= {
    "whole windows of small planes": ((5, 31, 4, 5, 6), scalars(2, 2)),
    "whole windows of a few slices": ((3, 402, 6, 6), scalars(3, 3)),
    "whole windows of a few rows": ((2, 4, 1200, 4), scalars((2, 2, 4), (2, 2, 4))),
    "whole windows of part of a row": ((2, 1, 3, 5600), scalars((1, 3, 2), (1, 3, 5), 0, 1)),
    "whole windows of too many rows": ((70, 17, 16, 2), scalars((17, 16, 2))),
}


@pytest.mark.parametrize("case", LARGE)
def test_large_shapes_match_the_definition(case, dtype, isa, rng):
    shape, window = LARGE[case]
    check_both_passes(rng, awkward(rng, shape, dtype), window)


@pytest.mark.parametrize("kernel", [3, 4])
def test_tall_whole_windows_keep_the_first_of_equal_maxima(kernel, isa, rng):
    """Only windows that have no NaN nearby are pooled down their columns."""
    values, odds = np.float32([-INF, -1, -0.0, 0, 1, NAN]), [0.5, 0.4, 0.04, 0.04, 0.0195, 0.0005]
    x = rng.choice(values, (7, 8, 12, 25), p=odds)
    x[3] = -INF
    check_both_passes(rng, x, scalars(kernel, kernel))


@pytest.mark.parametrize("dilation", [1, 2, 3, 5])
@pytest.mark.parametrize("kernel", [1, 2, 3, 4, 5, 9])
def test_whole_windows_stop_at_the_end_of_the_input(kernel, dilation, dtype, isa, rng):
    span = (kernel - 1) * dilation + 1
    for planes, stride in [(1, span), (70, span), (3, 1)]:
        window = scalars((2, 2, kernel), (2, 2, stride), 0, (1, 1, dilation))
        check_both_passes(rng, awkward(rng, (planes, 6, 22, span + 2 * stride), dtype), window)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("row", ROWS)
def test_edge_cases_on_every_axis(row, axis, dtype, isa):
    values, (*numbers, ceil), want, want_at = ROWS[row]
    chosen = np.arange(3) == axis
    window = scalars(*map(np.where, [chosen] * 4, numbers, (1, 1, 0, 1)), ceil)
    line = np.where(chosen, -1, 1)
    for planes, others in [(3, 1), (1, 20), (32, 2)]:
        sizes = np.where(chosen, len(values), others)
        x = guarded(np.broadcast_to(np.reshape(values, line), (planes, *sizes)), dtype)
        output, indices = forward(x, **window)

        np.testing.assert_array_equal(output, np.broadcast_to(np.reshape(want, line), output.shape))
        np.testing.assert_array_equal(forward(x, **window, with_indices=False)[0], output)
        positions = np.take(np.arange(x[0].size).reshape(sizes), want_at, axis)
        assert (indices == (positions if want_at != [-1] else -1)).all()
        wins = np.bincount([at for at in want_at if at >= 0], minlength=len(values))
        got = backward(x, np.ones_like(output), unwritten(x.shape, dtype), indices, **window)
        assert (got == wins.reshape(line)).all()


@pytest.mark.parametrize("axes", [(0, 1), (0, 2), (1, 2)])
def test_positions_beyond_32_bits(axes):
    sizes = [46342 if axis in axes else 1 for axis in range(3)]
    x = huge_plane().reshape(1, *sizes)
    output, indices = forward(x, **scalars(1, 46341))
    assert output.ravel().tolist() == [0, 0, 0, 7]
    assert (forward(x, **scalars(1, 46341), with_indices=False)[0] == output).all()
    assert indices.ravel().tolist() == [0, 46341, 46341 * 46342, 2147580963]


def test_huge_windows_cost_only_their_taps_inside(dtype, rng):
    x, huge = normal(rng, (20, 3, 4, 20), dtype), 2**31 - 1
    for window in (scalars(huge, 1, huge // 2), scalars(huge, huge, ceil=True)):
        output, _ = forward(x, **window)
        assert (output == x.max(axis=(1, 2, 3), keepdims=True)).all()
    output, _ = forward(x, **scalars(2, huge, 0, huge, ceil=True))
    assert (output == x[:, :1, :1, :1]).all()


def test_empty_batch(dtype):
    x = np.zeros((0, 2, 4, 4, 4), dtype)
    output, indices = forward(x, kT=2, kW=2, kH=2)
    assert output.shape == indices.shape == (0, 2, 2, 2, 2)
    assert backward(x, output, None, indices, kT=2, kW=2, kH=2).shape == x.shape


def test_gradient_matches_finite_differences(rng):
    x, window = rng.standard_normal((2, 4, 5, 6)), scalars((2, 3, 3), (1, 2, 1), 1, (2, 1, 1), True)
    output, indices = forward(x, **window)
    gradient = rng.standard_normal(output.shape)
    got = backward(x, gradient, None, indices, **window)
    assert_gradient(lambda: forward(x, **window)[0], x, gradient, got)


@pytest.mark.parametrize("shape", [(1, 30, 50, 60), (3, 30, 50, 60), (50, 3, 20, 20)])
def test_backward_takes_any_index_in_the_plane(shape, dtype, isa, rng):
    x, gradient = np.zeros(shape, dtype), normal(rng, shape, dtype)
    indices = guarded(rng.integers(0, x[0].size, shape))
    got = on_any_threads(
        lambda: backward(x, gradient, unwritten(shape, dtype), indices, **scalars(3, 1, 1))
    )
    assert_close(got, define_backward(x, gradient, indices))


@pytest.mark.parametrize("shape", [(5, 31, 31, 31), (1, 90, 90, 90)])
def test_a_maximum_of_many_windows_does_not_drift(shape, rng):
    x, window = np.zeros(shape, np.float32), scalars(31, 1, 15)
    x[:, 15, 15, 15] = 1
    _, indices = forward(x, **window)
    gradient = np.full(shape, 0.1, np.float32)
    got = on_any_threads(
        lambda: backward(x, gradient, unwritten(shape, x.dtype), indices, **window)
    )
    np.testing.assert_allclose(got, define_backward(x, gradient, indices), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (40, 2, 3, 5), (1, 40, 50, 51)])
def test_a_bad_index_is_refused_before_anything_is_written(shape, dtype, isa, rng):
    x = np.zeros(shape, dtype)
    volume = x[0].size
    for bad in (-1, volume, 2**31, 2**32, 2**63 - 1, -(2**63)):
        for at in (0, rng.integers(x.size), x.size - 1):
            indices, result = np.zeros(shape, np.int64), np.full(shape, NAN, dtype)
            indices.flat[at] = bad
            message = f"indices holds {bad} at flat position {at}, expected 0 to {volume - 1}"
            with pytest.raises(IndexError, match=message):
                backward(x, x, result, indices, **scalars(1))
            assert np.isnan(result).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kH": 0}, "kH is 0, expected 1 to"),
        ({"dT": 0}, "dT is 0, expected 1 to"),
        ({"dilationW": -1}, "dilationW is -1, expected 1 to"),
        ({"pW": 2}, "pW is 2, expected 0 to 1"),
        ({"dilationT": 2}, "length 4 along T and padding 0, too short for kT = 3, which spans 5"),
        ({"input": np.zeros((4, 5, 6))}, r"input has shape \(4, 5, 6\), expected \(\[N,\] C, T, H"),
        ({"gradOutput": np.zeros((2, 2, 4, 3))}, r"gradOutput has .* expected \(2, 2, 3, 4\)"),
        ({"indices": np.zeros((2, 3, 4), int)}, r"indices has shape .* expected \(2, 2, 3, 4\)"),
    ],
)
def test_messages_name_the_argument(change, message):
    arrays = {
        "input": np.zeros((2, 4, 5, 6)),
        "gradOutput": np.zeros((2, 2, 3, 4)),
        "indices": np.zeros((2, 2, 3, 4), int),
    }
    with pytest.raises(ValueError, match=message):
        backward(**arrays | scalars(3) | change)
