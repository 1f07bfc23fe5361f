"""unfolded_copy and unfolded_acc."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import assert_close, normal, on_any_threads, unwritten

import thnn_cy


def unfold(x, kW, kH, dW, dH, padW, padH):
    padded = np.pad(x, [(0, 0), (padH, padH), (padW, padW)])
    windows = sliding_window_view(padded, (kH, kW), (1, 2))[:, ::dH, ::dW]
    return windows.transpose(0, 3, 4, 1, 2).reshape(len(x) * kH * kW, -1)


def check(rng, dtype, shape, scalars):
    x = normal(rng, shape, dtype)
    want = unfold(x, *scalars)
    got = on_any_threads(lambda: thnn_cy.unfolded_copy(unwritten(want.shape, dtype), x, *scalars))
    np.testing.assert_array_equal(got, want)

    columns = normal(rng, want.shape, dtype)

    def accumulated():
        image = x.copy()
        thnn_cy.unfolded_acc(columns, image, *scalars)
        return image

    places = unfold(np.arange(1, x.size + 1).reshape(shape), *scalars)  # 0 is the padding
    sums = np.bincount(places.ravel(), columns.ravel(), x.size + 1)[1:]
    assert_close(on_any_threads(accumulated), x + sums.reshape(shape))


def test_random_shapes_match_the_definition(dtype, isa, rng):
    for _ in range(30):
        kernel, stride, pad = rng.integers(1, 6, 2), rng.integers(1, 5, 2), rng.integers(0, 4, 2)
        width, height = np.maximum(kernel - 2 * pad, 1) + rng.integers(0, 40, 2)
        check(rng, dtype, (rng.integers(1, 4), height, width), (*kernel, *stride, *pad))


def test_one_large_plane_is_divided_into_bands(dtype, rng):
    check(rng, dtype, (1, 301, 200), (3, 5, 1, 2, 1, 3))


def test_a_large_kernel_does_not_drift(rng):
    check(rng, np.float32, (2, 70, 41), (16, 16, 1, 1, 2, 3))
    image = np.zeros((1, 99, 99), np.float32)
    thnn_cy.unfolded_acc(np.full((2500, 2500), 0.1, np.float32), image, 50, 50)
    windows = np.convolve(np.ones(50), np.ones(50))
    assert_close(image[0], 0.1 * np.outer(windows, windows))
