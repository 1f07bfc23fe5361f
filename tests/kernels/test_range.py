"""A result that is in range comes out right, although a step on the way to it is out of range."""

import numpy as np
import pytest
from support import average_cases as pooling
from support import batch_norm_cases as normalization
from support import lrn_cases as cross_map
from support.checks import assert_close, on_any_threads
from support.criteria_cases import POINTWISE, Problem, likelihood, margins

import thnn_cy

pytestmark = pytest.mark.usefixtures("isa")
needs_wide_type = pytest.mark.skipif(
    np.finfo(np.longdouble).maxexp <= np.finfo(float).maxexp, reason="needs a wider type"
)


def assert_scales(linear, x):
    """Holds a linear map of x, whose magnitudes are below 1, to its own results at the range's top.

    Scaling by a power of two is exact. Results that the scaling takes out of range must be inf.
    """
    exponent = np.finfo(x.dtype).maxexp
    plain, got = linear(x), on_any_threads(lambda: linear(np.ldexp(x, exponent)))
    inside, outside = abs(plain) < 0.9999, abs(plain) > 1.0001
    assert inside.any()
    assert_close(np.ldexp(got[inside], -exponent), plain[inside])
    np.testing.assert_array_equal(got[outside], np.copysign(np.inf, plain[outside]))


def large(rng, shape, dtype):
    """Values between 0.5 and 1, of which a quarter are negative."""
    return (rng.uniform(0.5, 0.99, shape) * rng.choice([1, 1, 1, -1], shape)).astype(dtype)


@pytest.mark.parametrize("case", pooling.LARGE)
def test_average_poolings(case, dtype, rng):
    layer = pooling.LARGE[case]
    x = large(rng, layer.shape, dtype)
    assert_scales(layer.forward, x)
    g = large(rng, layer.forward(x).shape, dtype)
    assert_scales(lambda g: layer.backward(x, g), g * min(1, x.size / g.size))


@pytest.mark.parametrize("case", pooling.LARGE)
def test_the_mean_of_the_largest_number_is_finite(case, dtype):
    layer, most = pooling.LARGE[case], np.finfo(dtype).max
    x = np.ones(layer.shape, dtype)
    assert_close(layer.forward(-most * x) / -most, layer.define(x))


@pytest.mark.parametrize("size", [2, 6])
def test_other_windows_keep_their_digits_and_infinities(size, dtype, rng):
    info, layer = np.finfo(dtype), pooling.average((4, 6, 6), 2, size, size)
    x = large(rng, layer.shape, dtype) * dtype([info.max, info.tiny, 1, 1]).reshape(4, 1, 1)
    x[2], x[3] = np.inf, np.nan
    output = layer.forward(x)
    assert np.isfinite(output[0]).all()
    np.testing.assert_array_equal(output[1:], layer.forward(x[1:]))


@pytest.mark.parametrize(
    ("name", "shape", "scalars"),
    [
        ("SpatialSubSampling", (9, 5, 40, 41), {"kW": 3, "kH": 4, "dW": 1, "dH": 2}),
        ("TemporalSubSampling", (9, 900, 5), {"kW": 4, "dW": 1}),
        ("TemporalSubSampling", (9, 900, 5), {"kW": 50, "dW": 3}),
    ],
)
def test_subsampling(name, shape, scalars, dtype, rng):
    x, weight = large(rng, shape, dtype), large(rng, 5, dtype) / 16

    def forward(x):
        return thnn_cy.updateOutput(name, x, None, weight, x.flat[:5] / 4, **scalars)

    def grad_weight(x):
        sums = np.zeros((2, 5), dtype)
        thnn_cy.accGradParameters(name, x, g / 2**20, *sums, **scalars)
        assert_close(sums[1], g.sum(others, float) / 2**20)
        return sums[0]

    g, others = large(rng, forward(x).shape, dtype), (0, 2, 3) if x.ndim == 4 else (0, 1)
    assert_scales(forward, x)
    assert_scales(lambda g: thnn_cy.updateGradInput(name, x, g, None, weight, **scalars), g)
    assert_scales(grad_weight, x)


def test_a_weight_of_zero_leaves_the_bias(dtype):
    x = np.full((4, 1), np.finfo(dtype).max, dtype)
    assert (
        thnn_cy.TemporalSubSampling_updateOutput(x, None, dtype([0]), dtype([3]), 4, 1).item() == 3
    )


@pytest.mark.parametrize("size", [(3, 4), (11, 20), (150, 170)])
def test_upsampling(size, dtype, rng):
    name, most = "SpatialUpSamplingBilinear", np.finfo(dtype).max
    x = np.full((2, 3, 9, 13), most, dtype)
    y = thnn_cy.updateOutput(name, x, outputHeight=size[0], outputWidth=size[1])
    assert_close(y / most, np.ones(y.shape))
    signs = np.where(np.arange(size[1]) % 4 < 2, 1, -1).astype(dtype)
    g = abs(large(rng, y.shape, dtype)) * signs
    assert_scales(lambda g: thnn_cy.updateGradInput(name, g, inputHeight=9, inputWidth=13), g)


@pytest.mark.parametrize("planes", [1, 16])
def test_grid_sampler(planes, dtype, rng):
    name, most = "SpatialGridSamplerBilinear", np.finfo(dtype).max
    x, grid = large(rng, (2, planes, 5, 6), dtype), rng.uniform(-1, 1, (2, 50, 60, 2)).astype(dtype)
    y = thnn_cy.updateOutput(name, np.full_like(x, most), grid)
    assert_close(y / most, np.ones(y.shape))
    g = large(rng, y.shape, dtype) / 16
    assert_scales(lambda x: thnn_cy.updateGradInput(name, x, grid=grid, gradOutput=g)[1], x)


@needs_wide_type
@pytest.mark.parametrize("shape", [(37, 45), (5, 3, 7, 9), (7, 2, 150, 101)])
@pytest.mark.parametrize(("x_reach", "g_reach"), [(1, 1), (1, 0.5), (0.5, 1), (-0.7, -0.7)])
def test_batch_normalization(x_reach, g_reach, shape, dtype, rng):
    most = np.finfo(dtype).max
    x, g = (large(rng, shape, dtype) * most**reach for reach in (x_reach, g_reach))

    def means(values):
        return normalization.by_channel(normalization.channel_sums(values), x) * shape[1] / x.size

    centred = x - means(x)
    inverse = means(centred**2) ** -0.5
    want = centred * inverse
    y, *saved = on_any_threads(lambda: normalization.forward(x, eps=0)[:3])
    assert_close(y, want)
    with np.errstate(all="ignore"):
        got, grad_weight, _ = normalization.backward(x, g, *saved, scale=2**-20)
    assert_close(got, (g - means(g) - want * means(g * want)) * inverse)
    if dtype == np.float32 or g_reach < 1:
        assert_close(grad_weight, normalization.channel_sums(g * want) * 2**-20)


def test_batch_normalization_in_evaluation(dtype):
    most = np.finfo(dtype).max
    given = {"running_mean": dtype([-most]), "running_var": dtype([16]), "train": False, "eps": 0}
    assert_close(normalization.forward(dtype([[most], [-most]]), **given)[0], [[most / 2], [0]])


@needs_wide_type
def test_cross_map_gradient(dtype, rng):
    x, g = large(rng, (2, 2, 6, 3, 7), dtype)
    g *= np.finfo(dtype).max
    got = thnn_cy.SpatialCrossMapLRN_updateGradInput(x, g, None, 5, 1e-4, 0.75, 1)
    assert_close(got, cross_map.definition(np.longdouble(x), g, 5, 1e-4, 0.75, 1)[1])


@needs_wide_type
@pytest.mark.parametrize("power", [0.5, 1, 2, 3])
@pytest.mark.parametrize("limit", [1e-10, 1, 1e37])
def test_renorm(limit, power, dtype, rng):
    rows = large(rng, (3, 100), dtype)
    weight = rows * np.finfo(dtype).max
    thnn_cy.LookupTable_renorm([0, 1, 2], weight, limit, power)
    assert_close(weight, rows / np.linalg.norm(rows.astype(float), power, 1, True) * limit)


@pytest.mark.parametrize("power", [2, 20, 600])
def test_feature_norms(power, dtype, rng):
    scalars = {"power": power, "width": 2, "stride": 1}
    x = abs(large(rng, 50, dtype))
    assert_scales(lambda x: thnn_cy.FeatureLPPooling_updateOutput(x, **scalars), x)


@needs_wide_type
@pytest.mark.parametrize("count", [64, 50_000])
@pytest.mark.parametrize("name", POINTWISE)
def test_one_term_of_a_criterion_may_overflow(name, count, dtype):
    most = np.finfo(dtype).max
    x, target, weights = np.full((3, count), 0.5, dtype)
    given = {"target": target}
    if name == "BCECriterion":
        x[7], weights[7], given["weights"] = 0.01, most, weights
    else:
        x[7], target[7] = dtype([-1, 1]) * (most if name[:2] in ("Ab", "Sm") else 2 * most**0.5)
    with np.errstate(over="ignore"):
        terms, slopes = np.array(POINTWISE[name](np.longdouble(x), np.longdouble(target)))
    factor = np.longdouble(given.get("weights", 1)) / count
    assert_close(Problem(name, x, given).loss(), [(terms * factor).sum()])
    assert_close(Problem(name, x, given).gradient(), slopes * factor)
    assert Problem(name, x, given | {"sizeAverage": False}).loss() == np.inf


@needs_wide_type
def test_the_gradient_of_a_square_may_overflow_before_it_is_averaged(dtype, rng):
    x = large(rng, 100_000, dtype)
    assert_scales(lambda x: thnn_cy.MSECriterion_updateGradInput(x, -x), x)


@needs_wide_type
@pytest.mark.parametrize(
    ("name", "p", "reach"),
    [("MultiMargin", 1, 1), ("MultiMargin", 2, 0.5), ("MultiLabelMargin", 1, 1)],
)
def test_one_hinge_may_overflow(name, p, reach, dtype):
    x, target = np.zeros((9, 20), dtype), np.full((9, 20), -1)
    x[3, :2], target[:, 0] = dtype([-1, 1]) * np.finfo(dtype).max ** reach, 0
    given = {"target": target} if "Label" in name else {"target": target[:, 0], "p": p}
    loss, gradient = margins(np.longdouble(x), sizeAverage=True, **given)
    assert_close(Problem(f"{name}Criterion", x, given).loss(), [loss])
    assert_close(Problem(f"{name}Criterion", x, given).gradient(), gradient)


@needs_wide_type
def test_the_slope_of_a_squared_hinge_may_overflow(dtype, rng):
    x, given = large(rng, (9, 20), dtype), {"target": np.arange(9), "p": 2, "margin": 0}
    assert_scales(lambda x: Problem("MultiMarginCriterion", x, given).gradient(), x)


@needs_wide_type
def test_a_weighted_likelihood_may_overflow(dtype):
    x = np.full((4, 2), -np.finfo(dtype).max / 2, dtype)
    given = {"target": np.arange(4) % 2, "weights": dtype([8, 1]), "ignore_index": -100}
    want = likelihood(x, sizeAverage=True, **given)[0]
    assert_close(Problem("ClassNLLCriterion", x, given).loss(), [want])
