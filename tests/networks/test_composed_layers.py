"""The layers that have no kernel of their own, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.checks import assert_close

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.building import build
from thnn_cy.t7.recording import record

KERNELS = {"oblong": np.arange(1, 16).reshape(3, 5), "1-D": [1, 4, 2], "wide": np.ones((9, 21))}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def local_mean(x, kernel):
    """With zeros around the image."""
    kernel = np.outer(kernel, kernel) if np.ndim(kernel) == 1 else kernel
    padded = np.pad(x.mean(1, np.float64), [(0, 0), *[(n // 2, n // 2) for n in kernel.shape]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape, (1, 2))
    return (windows * kernel).sum((3, 4))[:, None] / kernel.sum()


def subtractive(x, kernel):
    return x - local_mean(x, kernel) / local_mean(np.ones_like(x), kernel)


def divisive(x, kernel, threshold=1e-4, thresval=1e-4):
    divisor = np.sqrt(local_mean(x * x, kernel)) / local_mean(np.ones_like(x), kernel)
    return x / np.where(divisor > threshold, divisor, thresval)


@each_kernel
def test_contrast_normalisation_matches_its_definition(kernel, dtype, rng):
    x = rng.standard_normal((2, 3, 7, 10)).astype(dtype)
    for layer, want in [
        (nn.SpatialSubtractiveNormalization(3, kernel), subtractive(x, kernel)),
        (nn.SpatialDivisiveNormalization(3, kernel, 1.1, 5), divisive(x, kernel, 1.1, 5)),
        (nn.SpatialContrastiveNormalization(3, kernel), divisive(subtractive(x, kernel), kernel)),
    ]:
        assert_close(layer.forward(x), want)
        assert_close(layer.forward(x[1]), want[1])


def test_quiet_and_blank_regions_beside_a_loud_one(rng):
    x, kernel = rng.standard_normal((1, 2, 40, 60), np.float32), np.ones((3, 3))
    x *= np.repeat(np.float32([1e4, 1e-2, 0]), 20)
    layer = nn.SpatialDivisiveNormalization(2, kernel)
    assert_close(layer.forward(x), divisive(x, kernel))
    assert np.isfinite(layer.backward(x, np.ones_like(x))).all()


@each_kernel
def test_the_saved_inner_layers_compute_the_same_as_torch7_runs_them(kernel, rng):
    x = rng.standard_normal((2, 3, 7, 10))
    layer = nn.SpatialContrastiveNormalization(3, kernel, 1.1, 5).double()
    first, second = record(layer)["normalizer"]["modules"]

    def run(stage, name, input):
        return build(stage[name], 0).forward(input)

    means = [run(first, "meanestimator", each) for each in (x, np.ones_like(x))]
    centred = run(first, "subtractor", [x, run(first, "divider", means)])
    roots = [run(second, "stdestimator", centred), run(second, "meanestimator", np.ones_like(x))]
    divisors = run(second, "thresholder", run(second, "divider", roots))
    assert_close(run(second, "normalizer", [centred, divisors]), layer.forward(x))


def test_a_file_gives_the_thresholds_that_its_inner_layer_used():
    contents = record(nn.SpatialContrastiveNormalization(1, None, 0.5, 2))
    contents["normalizer"]["modules"][1].fields["thresval"] = 0.5
    assert build(contents, 0).thresval == 0.5


@pytest.mark.parametrize(
    ("kernel", "message"), [(np.ones((3, 2)), "odd sizes"), (np.array([1.0, 0, -1]), "sums to 0")]
)
def test_a_bad_kernel_is_refused(kernel, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        nn.SpatialSubtractiveNormalization(1, kernel)
    fields = {"nInputPlane": 1, "kernel": kernel}
    t7.save(t7.Record("nn.SpatialSubtractiveNormalization", fields), tmp_path / "net.t7")
    with pytest.raises(t7.FormatError, match=message):
        thnn_cy.load(tmp_path / "net.t7")


def test_bilinear_matches_its_definition(dtype, rng):
    layer = nn.Bilinear(17, 9, 5)._convert(dtype)
    a, b = (rng.standard_normal((6, size)).astype(dtype) for size in (17, 9))
    want = np.einsum("ni,kij,nj->nk", a, layer.weight, b, dtype=np.float64) + layer.bias
    assert_close(layer.forward([a, b]), want)


def test_euclidean_keeps_a_small_distance_in_a_batch_of_several_parts(dtype, rng):
    layer = nn.Euclidean(100, 50)._convert(dtype)
    x = rng.standard_normal((40, 100)).astype(dtype)
    x[-2], x[-1] = layer.weight[:, 3] + 1e-5, layer.weight[:, 7]
    differences = x[:, :, None].astype(np.float64) - layer.weight
    distances = np.linalg.norm(differences, axis=1)
    assert_allclose(layer.forward(x), distances, rtol=1e-6)
    units = differences / np.where(distances, distances, 1)[:, None]
    assert_close(layer.backward(x, np.ones((40, 50), dtype)), units.sum(2))
    assert_close(layer.gradWeight, -units.sum(0))


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (nn.SpatialContrastiveNormalization(3), [(2, 4, 4)], "2 planes, expected 3"),
        (nn.Euclidean(3, 2), [(4, 1)], "1 features, expected 3"),
        (nn.Bilinear(2, 3, 4), [(1, 2), (5, 3)], r"expected \(N, 2\) and \(N, 3\)"),
    ],
)
def test_a_shape_that_would_broadcast_is_refused(layer, shapes, message):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(ValueError, match=message):
        layer.forward(arrays if len(arrays) > 1 else arrays[0])


def test_saving_draws_no_random_numbers():
    weights = []
    for net in (nn.Identity(), nn.SpatialContrastiveNormalization()):
        nn.manualSeed(0)
        record(net)
        weights.append(nn.Mul().weight)
    assert_array_equal(*weights)
