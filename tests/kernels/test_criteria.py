"""The criteria against their definitions."""

from functools import partial

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads
from support.criteria_cases import EPSILON, POINTWISE, Problem, likelihood, margins

import thnn_cy

BY_CLASS = (
    "ClassNLLCriterion",
    "SpatialClassNLLCriterion",
    "MultiMarginCriterion",
    "MultiLabelMarginCriterion",
)
NAMES = (*POINTWISE, "L1Cost", *BY_CLASS)


def draw(name, rng, dtype, batch, classes):
    x = normal(rng, (batch, classes, 3, 5) if "Spatial" in name else (batch, classes), dtype)
    given = {"sizeAverage": bool(rng.integers(2))}
    weights = partial(rng.uniform, 0.5, 2)
    if name == "L1Cost":
        given = {}
    elif name == "BCECriterion":
        x[...] = rng.uniform(0.01, 0.99, x.shape)
        given["target"] = guarded(rng.random(x.shape), dtype)
        given["weights"] = guarded(weights(x.shape), dtype) if rng.integers(2) else None
    elif name in POINTWISE:
        given["target"] = normal(rng, x.shape, dtype)
        x[...] = -abs(x) - 3 if "KL" in name else x
    elif name == "MultiLabelMarginCriterion":
        target = rng.integers(classes, size=x.shape)
        given["target"] = guarded(np.where(rng.random(x.shape) < 0.3, -1, target))
    else:
        given["target"] = guarded(rng.integers(classes, size=(batch, *x.shape[2:])))
        given["weights"] = guarded(weights(classes), dtype) if rng.integers(2) else None
        if "NLL" in name:
            x[...] = -abs(x)
            given["ignore_index"] = int(rng.integers(-1, 3))
        else:
            given |= {"p": int(rng.integers(1, 3)), "margin": 0.75}
    return Problem(name, x, given)


def definition(problem):
    """The loss and its gradient."""
    name, x, given = problem.name, problem.x.astype(float), problem.given
    if name == "L1Cost":
        return abs(x).sum(), np.sign(x)
    if name in BY_CLASS:
        return (likelihood if "NLL" in name else margins)(x, **given)
    terms, slopes = POINTWISE[name](x, given["target"].astype(float))
    weights = 1.0 if given.get("weights") is None else given["weights"].astype(float)
    weights /= x.size if given.get("sizeAverage", True) else 1
    return (weights * terms).sum(), weights * slopes


def assert_matches(problem):
    loss, gradient = definition(problem)
    assert_close(problem.loss(), [loss])
    assert_close(problem.gradient(), gradient)


@pytest.mark.parametrize("name", NAMES)
def test_random_shapes_match_the_definition(name, dtype, isa, rng):
    for batch, classes in [(1, 1), (2, 2100), (700, 41), *rng.integers(1, 40, (12, 2))]:
        assert_matches(draw(name, rng, dtype, batch, classes))


@pytest.mark.parametrize("name", NAMES)
def test_gradients(name, rng):
    for _ in range(4):
        problem = draw(name, rng, np.float64, 3, 5)
        assert_gradient(problem.loss, problem.x, 1, problem.gradient())


@pytest.mark.parametrize("name", NAMES)
def test_same_bits_on_any_threads(name, dtype, rng):
    problem = draw(name, rng, dtype, 4001 if "Spatial" in name else 40001, 11)
    on_any_threads(lambda: (problem.loss(), problem.gradient()))


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_batch_costs_nothing(name, dtype, rng):
    problem = draw(name, rng, dtype, 0, 4)
    assert problem.loss() == 0
    assert problem.gradient().shape == problem.x.shape


@pytest.mark.parametrize("name", NAMES)
def test_nan_stays_nan(name, dtype, isa, rng):
    problem = draw(name, rng, dtype, 6, 19)
    problem.x[3] = np.nan
    if name != "L1Cost":
        problem.given["target"][3] = 5 if name in BY_CLASS else 1
    assert np.isnan(problem.loss())
    is_linear = "NLL" in name or "KL" in name
    gradient = problem.gradient()
    assert np.isnan(gradient[3]).all() != is_linear
    assert np.isfinite(np.delete(gradient, 3, 0)).all()


@pytest.mark.parametrize("name", NAMES)
def test_long_sums_do_not_drift(name, isa):
    shape = {"ClassNLLCriterion": (2**20, 1), "SpatialClassNLLCriterion": (1, 1, 1024, 1024)}
    x = np.full(shape.get(name, (4, 2**18)), 0.1, np.float32)
    if name == "L1Cost":
        given = {}
    elif name in POINTWISE:
        given = {"target": np.full_like(x, 0.7)}
    elif "NLL" in name:
        given = {"target": np.zeros(x[:, 0].shape, int), "weights": np.float32([0.3])}
        given |= {"sizeAverage": True, "ignore_index": -100}
    else:
        x[:, 0] = 1
        labels = np.full(x.shape if "Label" in name else 4, -1)
        labels.reshape(4, -1)[:, 0] = 0
        given = {"target": labels, "sizeAverage": True}
    problem = Problem(name, x, given)
    np.testing.assert_allclose(problem.loss(), definition(problem)[0], rtol=1e-6)


@pytest.mark.parametrize("classes", [3, 5000])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("L1Cost", "BCECriterion")])
def test_a_mean_is_finite_where_the_sum_is_not(name, classes, dtype, isa):
    most = np.finfo(dtype).max
    x = np.full((9, classes, 2, 2) if "Spatial" in name else (9, classes), -most / 2, dtype)
    target, want = np.ones_like(x), most / 2
    if name == "MSECriterion":
        x[...] = np.sqrt(want)
    elif "NLL" in name:
        target = np.ones(x[:, 0].shape, int)
    elif name in BY_CLASS:
        target = np.full(x.shape if "Label" in name else 9, -1)
        target.reshape(9, -1)[:, 0] = 1
        x[...], x[:, 1], want = 0.75 * most, 0, 0.75 * most * (1 - 1 / classes)
    problem = Problem(name, x, {"target": target})
    assert_close(problem.loss(), [want])
    x[7] *= np.inf if "NLL" in name else np.where(x[7], np.inf, 1)
    assert problem.loss() == np.inf
    x[8] = np.nan
    assert np.isnan(problem.loss())


@pytest.mark.parametrize("spread", [0.1, 0.5])
def test_cross_entropy_has_thnns_gradient_to_the_last_digits(spread, isa, rng):
    x, target = 0.5 + spread * rng.uniform(-1, 1, 100), rng.random(100)
    want = POINTWISE["BCECriterion"](np.longdouble(x), target)[1]
    got = thnn_cy.BCECriterion_updateGradInput(x, target, sizeAverage=False)
    np.testing.assert_allclose(got, want, rtol=1e-15)


def test_soft_margin_does_not_overflow(dtype, isa):
    problem = Problem("SoftMarginCriterion", dtype([-2000, 2000]), {"target": dtype([1, 1])})
    assert problem.loss() == 1000
    np.testing.assert_array_equal(problem.gradient(), [-0.5, 0])


@pytest.mark.parametrize(("x", "target"), [(1e-7, 0), (0, 0), (0, 1), (1, 0), (0.9999, 1)])
def test_cross_entropy_keeps_its_digits_at_the_ends(x, target, isa):
    x, target = np.float32([x]), np.float32([target])
    exact = -np.log(np.longdouble(1) * (x if target else 1 - np.longdouble(x)) + EPSILON)
    assert_close(thnn_cy.BCECriterion_updateOutput(x, target), exact)


@pytest.mark.parametrize("value", [-1e-30, 1.001, np.inf])
def test_cross_entropy_needs_probabilities(value, dtype, isa):
    x, output = np.full(70_000, 0.5, dtype), np.zeros(1, dtype)
    x[60_001] = value
    with pytest.raises(ValueError, match="at position 60001, expected 0 to 1"):
        thnn_cy.BCECriterion_updateOutput(x, np.ones_like(x), output, weights=np.zeros_like(x))
    assert output == 0


def test_a_target_of_zero_hides_an_infinite_log_probability(dtype, isa):
    x, target = dtype([-np.inf, 0]), dtype([0, 1])
    assert thnn_cy.DistKLDivCriterion_updateOutput(x, target) == 0


@pytest.mark.parametrize("wrong", [3, -1, 255, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("name", BY_CLASS)
def test_a_target_that_is_no_class_is_refused(name, wrong, isa, rng):
    problem = draw(name, rng, np.float32, 9000, 3)
    problem.given.pop("ignore_index", None)
    wrong -= name == "MultiLabelMarginCriterion" and wrong == -1
    problem.given["target"].flat[8500] = wrong
    more = {"total_weight": np.float32([1])} if "NLL" in name else {}
    for call in (problem.forward, partial(problem.gradient, **more)):
        with pytest.raises(IndexError, match=f"target holds {wrong} at position 8500"):
            call()


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("name", BY_CLASS[:2])
def test_an_ignored_target_need_be_no_class(name, share, dtype, rng):
    problem = draw(name, rng, dtype, 20, 3)
    target = problem.given["target"]
    target[rng.random(target.shape) < share] = problem.given["ignore_index"] = 255
    assert_matches(problem)


def test_one_large_image_is_cut_into_runs_of_pixels(dtype, rng):
    given = {"target": rng.integers(3, size=(1, 190, 201)), "weights": None, "ignore_index": 1}
    x = -abs(normal(rng, (1, 3, 190, 201), dtype))
    assert_matches(Problem("SpatialClassNLLCriterion", x, given | {"sizeAverage": True}))
