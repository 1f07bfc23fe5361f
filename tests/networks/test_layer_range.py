"""Layers written in NumPy give a result that is in range, however large or many its terms."""

import math
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.checks import TOLERANCE, assert_close
from support.layer_cases import each, leaves

import thnn_cy
from thnn_cy import nn

pytestmark = pytest.mark.filterwarnings("error")


def forward(layer, x):
    """The output, which a frozen copy gives too."""
    frozen, output = layer.freeze().forward(x), layer.forward(x)
    assert_close(frozen, output)
    return output


def run(layer, x, g):
    return forward(layer, x), layer.backward(x, g)


def centred_on_zero(layer):
    layer.weight[...] = 0
    return layer


def rounded_up(layer):
    pool = layer[1].ceil().setCountExcludePad()
    pool.padW = 1
    return layer


def subsampled():
    """An older file's stages."""
    layer, sums = nn.SpatialLPPooling(2, 2, 2, 2), nn.SpatialSubSampling(2, 2, 2, 2, 2)
    sums.weight[...], sums.bias[...] = [0.25, 1], 0
    layer.modules[1:3] = [sums]
    return layer


ROWS, IMAGES = (3, 70), (2, 2, 5, 6)
# Multiplying the input by s multiplies the output by s to the power that each case ends with.
HOMOGENEOUS = [
    *[(lambda p=p: nn.Normalize(p, 0), ROWS, 0) for p in (0.9, 1, 2, 3, 20, 300, np.inf)],
    *[(lambda p=p: nn.PairwiseDistance(p), [ROWS, ROWS], 1) for p in (1, 1.1, 2, 7, np.inf)],
    *[(lambda p=p: nn.SpatialLPPooling(2, p, 3, 2, 2, 1), IMAGES, 1) for p in (1, 2, 3, 20, 300)],
    (lambda: rounded_up(nn.SpatialLPPooling(2, 4, 3, 2)), IMAGES[1:], 1),
    (subsampled, IMAGES, 1),
    (lambda: centred_on_zero(nn.Euclidean(70, 4)), ROWS, 1),
    (lambda: nn.SpatialDivisiveNormalization(2, np.ones(3), 0), IMAGES, 0),
    (lambda: nn.SpatialContrastiveNormalization(2, np.ones((3, 3)), 0), IMAGES, 0),
]


@pytest.mark.parametrize("share", [-0.9, -0.55, 0, 0.55, 0.9])
@pytest.mark.parametrize(("make", "shapes", "degree"), HOMOGENEOUS)
def test_a_norm_and_its_gradient_follow_the_inputs_scale(make, shapes, degree, share, dtype, rng):
    x = each(lambda shape: rng.uniform(0.5, 2, shape).astype(dtype), shapes)
    wide, plain = each(np.float64, x), make().double()
    g = rng.standard_normal(plain.forward(wide).shape).astype(dtype)
    want, want_gradient = run(plain, wide, np.float64(g))
    scale = 2.0 ** round(share * np.finfo(dtype).maxexp)
    output, gradient = run(make()._convert(dtype), each(lambda a: a * scale, x), g)
    assert_close(output, want * scale**degree)
    for got, array in zip(leaves(gradient), leaves(want_gradient), strict=True):
        assert got.dtype == output.dtype == dtype
        assert_close(got, array * scale ** (degree - 1))


@pytest.mark.parametrize("p", [0.5, 3, 20, 1000])
def test_norms_of_pixel_values_match_the_definition(p, dtype, rng):
    x = rng.integers(1, 256, (3, 8)).astype(dtype)
    sums = [sum(Decimal(int(value)) ** Decimal(p) for value in row) for row in x]
    norms = np.array([float(value ** (1 / Decimal(p))) for value in sums])
    slopes, g = (x / norms[:, None]) ** (p - 1), np.ones(3, dtype)
    assert_close(forward(nn.Normalize(p, 0), x), x / norms[:, None])
    output, (gradient, _) = run(nn.PairwiseDistance(p), [x, 0 * x], g)
    assert_close(output, norms)
    assert_close(gradient, slopes)
    output, gradient = run(nn.SpatialLPPooling(1, p, 8, 1), x[None], g.reshape(1, 3, 1))
    assert_close(output.ravel(), norms)
    assert_close(gradient[0], slopes)


def test_rows_are_normalised_though_their_norm_is_out_of_range(dtype):
    x = np.array([[0.6, -0.8], [0, 0], [0, 0]], dtype) * np.finfo(dtype).max * 1.2
    x[2] = 3, 4
    assert_close(forward(nn.Normalize(2, 1e-30), x), [[0.6, -0.8], [0, 0], [0.6, 0.8]])
    assert_close(forward(nn.CosineDistance(), [x, abs(x)]), [-0.28, 0, 1])


def test_a_quiet_region_is_normalised_beside_one_whose_squares_overflow(rng):
    x = rng.standard_normal((2, 5, 12), np.float32) * np.repeat(np.float32([1e30, 1e-2, 1e-6]), 4)
    layer = nn.SpatialDivisiveNormalization(2, np.ones(3))
    g = np.ones_like(x)
    for got, want in zip(run(layer, x, g), run(layer, *np.float64([x, g])), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3, 4, 50])
def test_lp_pooling_has_a_gradient_at_zeros(p, dtype, tmp_path):
    thnn_cy.save(nn.SpatialLPPooling(1, p, 2, 1), tmp_path / "net.t7")
    layer = thnn_cy.load(tmp_path / "net.t7")
    x = np.array([[[0, 0, 0, 3, 1e-30, 0]]], dtype)
    output, gradient = run(layer, x, np.full((1, 1, 3), 2, dtype))
    assert_allclose(output, [[[0, 3, 1e-30]]], rtol=1e-5)
    assert_allclose(layer.freeze().forward(x), output, rtol=1e-5)
    assert_close(gradient[0, 0], [2] * 6 if p == 1 else [0, 0, 0, 2, 2, 0])


@pytest.mark.parametrize("size", [1e-35, 1e35])
def test_lp_pooling_takes_any_size_of_gradient(size):
    x = np.float32([[[3e-8, 4e-8, 3e8, 4e8]]])
    gradient = run(nn.SpatialLPPooling(1, 2, 2, 1), x, np.full((1, 1, 2), size, np.float32))[1]
    assert_close(gradient[0, 0], np.array([0.6, 0.8] * 2) * size)


def test_lp_pooling_runs_stages_that_make_no_norm_as_they_are(rng):
    layer, x = nn.SpatialLPPooling(2, 2, 2, 2).add(nn.Tanh()), rng.standard_normal((2, 2, 2))
    g = np.ones((2, 1, 1))
    for pair in zip(run(layer, x, g), run(nn.Sequential(*layer), x, g), strict=True):
        assert_array_equal(*pair)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_a_distance_of_zero_takes_no_gradient(p):
    x = np.ones((2, 3))
    assert_array_equal(run(nn.PairwiseDistance(p), [x, x], np.ones(2))[1], 0)


def test_means_of_the_largest_numbers(dtype):
    x = np.full((70, 1, 1), 0.9 * np.finfo(dtype).max, dtype)
    assert_close(forward(nn.Mean(0), x), x[0])
    assert nn.HingeEmbeddingCriterion().forward(x, 1) == pytest.approx(x.max(), TOLERANCE[x.dtype])
    assert_close(forward(nn.CAveTable(), list(x)), x[0])
    assert_close(forward(nn.CAveTable(True), list(x)), x[0])
    x[35:] /= 2
    assert_close(nn.SpatialSubtractiveNormalization(70).forward(x), x - 0.75 * x[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.SpatialAveragePooling(2, 3),
        lambda: nn.SpatialAveragePooling(7, 5),
        lambda: nn.Mean(1),
        lambda: nn.SpatialAdaptiveAveragePooling(2, 3),
        lambda: nn.SpatialUpSamplingBilinear(3),
        lambda: nn.InstanceNormalization(2),
        lambda: nn.SpatialCrossMapLRN(3, 1, 0.5),
        lambda: nn.SoftPlus(4),
    ],
)
def test_a_frozen_layer_takes_the_largest_numbers(make, dtype, rng):
    x = (rng.uniform(0.6, 0.9, (2, 5, 7)) * np.finfo(dtype).max).astype(dtype)
    assert np.isfinite(forward(make()._convert(dtype), x)).all()


def test_a_frozen_batch_norm_keeps_its_digits_far_from_zero(rng):
    layer = nn.BatchNormalization(3).evaluate()
    layer.running_mean[...] = 1e5
    assert abs(forward(layer, 1e5 + rng.standard_normal((9, 3), np.float32))).max() < 5


def test_pointwise_results_whose_steps_would_leave_the_range():
    big = np.float32([1e30])
    assert_close(run(nn.SoftSign(), big, big)[1], [1e-30])
    assert_close(run(nn.CDivTable(), [big, big / 1e10], big)[1][1], [-1e20])
    output, gradients = run(nn.CMulTable(), [big, big, 1 / big], np.float32([1e-25]))
    assert_allclose([output, *gradients], [[1e30], [1e-25], [1e-25], [1e35]], 1e-6)
    assert_array_equal(run(nn.Power(0), 0 * big, big)[1], 0)


@pytest.mark.parametrize("x", [-1e-9, 1e-3, 0.49, 0.5])
def test_tanh_shrink_keeps_its_digits_near_zero(x, dtype):
    x = np.array([x], dtype)
    exact = Decimal(float(x[0]))
    # x*cosh(x) - sinh(x) is a series of terms with one sign.
    series = sum(2 * n * exact ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(1, 12))
    assert_close(forward(nn.TanhShrink(), x), [float(series) / math.cosh(exact)])


def test_confident_answers_keep_their_small_loss_and_gradient(dtype):
    criterion, x, tail = nn.MultiLabelSoftMarginCriterion(), np.array([40, -40], dtype), np.exp(-40)
    assert criterion.forward(x, [1, 0]) == pytest.approx(tail, TOLERANCE[x.dtype], abs=0)
    assert_close(criterion.backward(x, [1, 0]), [-tail / 2, tail / 2])


N = 300_007


def backward(layer, x, term):
    """For a gradOutput that is `term` throughout."""
    return layer.backward(x, np.full_like(layer.forward(x), term))


def learned(layer, x, term, position=-1):
    backward(layer._convert(term.dtype), x, term)
    return layer.parameters()[1][position]


def of_ones(layer, dtype):
    layer._convert(dtype).getParameters()[0][...] = 1
    return layer


# From a maker of arrays of ones and a term, each gives sums of N such terms.
LONG_SUMS = {
    "Sum": lambda ones, t: forward(nn.Sum(0), ones(N, 2) * t),
    "Mean": lambda ones, t: forward(nn.Mean(0), ones(N, 2) * t) * N,
    "Replicate": lambda ones, t: backward(nn.Replicate(N), ones(2), t),
    "CAddTable": lambda ones, t: nn.CAddTable().forward([ones(2) * t] * N),
    "CMul": lambda ones, t: learned(nn.CMul(2), ones(N, 2), t),
    "CAdd": lambda ones, t: learned(nn.CAdd(1, 2, 1), ones(N, 2, 1), t),
    "DotProduct": lambda ones, t: forward(nn.DotProduct(), [ones(N, 2).T, ones(N, 2).T * t]),
    "Normalize": lambda ones, t: t / forward(nn.Normalize(1, 0), ones(N, 2).T * t),
    "PairwiseDistance": lambda ones, t: forward(
        nn.PairwiseDistance(1), [ones(N, 2).T * t, ones(N, 2).T * 0]
    ),
    "MM": lambda ones, t: nn.MM(True).forward([ones(2, N, 3) * t, ones(2, N, 1)]),
    "MM's gradient": lambda ones, t: backward(nn.MM(), [ones(1, 2), ones(2, N)], t)[0],
    "MV's gradient": lambda ones, t: backward(nn.MV(), [ones(N, 4), ones(4)], t)[1],
    "Bilinear": lambda ones, t: of_ones(nn.Bilinear(N, 1, 2, False), t.dtype).forward(
        [ones(1, N) * t, ones(1, 1)]
    ),
    "Bilinear's gradient": lambda ones, t: backward(
        of_ones(nn.Bilinear(2, 1, N), t.dtype), [ones(1, 2), ones(1, 1)], t
    )[0],
    "Bilinear's bias": lambda ones, t: learned(nn.Bilinear(1, 1, 2), [ones(N, 1)] * 2, t),
    "Euclidean": lambda ones, t: -learned(nn.Euclidean(1, 2), 2 * ones(N, 1), t),
    "InstanceNormalization": lambda ones, t: learned(
        nn.InstanceNormalization(2), ones(N, 2, 1, 2), t / 2
    ),
    "Index": lambda ones, t: backward(nn.Index(1), [ones(2, 1), np.arange(N) % 2 - 1], t)[0],
    "Index of a vector": lambda ones, t: backward(nn.Index(0), [ones(1), np.zeros(N, int)], t)[0],
    "IndexLinear": lambda ones, t: learned(nn.IndexLinear(1, 2), [np.zeros(N, int), ones(N)], t, 0),
    "MixtureTable": lambda ones, t: nn.MixtureTable().forward([ones(N) * t, ones(N, 2)]),
    "ScaleTable": lambda ones, t: backward(
        nn.ScaleTable(), [ones(1, 1, N, 2), ones(1, 1, 1, 1)], t / 2
    )[1],
}


@pytest.mark.parametrize("sums", LONG_SUMS.values(), ids=LONG_SUMS)
def test_a_long_sum_of_like_terms_does_not_drift(sums, dtype):
    term = dtype(0.1)
    got = sums(lambda *shape: np.ones(shape, dtype), term)
    assert got.dtype == dtype
    assert_close(got, np.full(got.shape, N * float(term)))


@pytest.mark.parametrize("sizes", [(2, 3), (300, 250), (0, 2)])
def test_a_product_in_several_parts_matches_the_definition(sizes, rng):
    a, b = (rng.standard_normal((2, size, 1700), np.float32) for size in sizes)
    assert_close(nn.MM(False, True).forward([a, b]), np.float64(a) @ b.swapaxes(1, 2))
