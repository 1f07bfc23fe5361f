"""The elementwise activations, and the vector functions behind them."""

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten

import thnn_cy

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def leaky(slope):
    return lambda x: np.where(x > 0, x, slope * x), lambda x: np.where(x > 0, 1, slope)


# Scalars, the function and its derivative.
DEFINITIONS = {
    "Abs": ({}, abs, lambda x: np.where(x >= 0, 1, -1)),
    "Square": ({}, np.square, lambda x: 2 * x),
    "Sqrt": ({"eps": 8}, lambda x: np.sqrt(x + 8), lambda x: 0.5 / np.sqrt(x + 8)),
    "Sigmoid": ({}, sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "Tanh": ({}, np.tanh, lambda x: np.cosh(x) ** -2),
    "LogSigmoid": ({}, lambda x: -softplus(-x), lambda x: sigmoid(-x)),
    "SoftPlus": (
        {"beta": 2, "threshold": 3},
        lambda x: np.where(x > 1.5, x, softplus(2 * x) / 2),
        lambda x: np.where(x > 1.5, 1, sigmoid(2 * x)),
    ),
    "ELU": (
        {"alpha": 1.5},
        lambda x: np.where(x > 0, x, 1.5 * np.expm1(x)),
        lambda x: np.where(x > 0, 1, 1.5 * np.exp(x)),
    ),
    "LeakyReLU": ({"negval": 1.25}, *leaky(1.25)),
    "RReLU": ({"lower": 0.25, "upper": 0.5, "train": False}, *leaky(0.375)),
    "Threshold": (
        {"threshold": 0.5, "val": -2},
        lambda x: np.where(x <= 0.5, -2, x),
        lambda x: x > 0.5,
    ),
    "HardTanh": (
        {"min_val": -0.5, "max_val": 1},
        lambda x: np.clip(x, -0.5, 1),
        lambda x: (x > -0.5) & (x < 1),
    ),
    "HardShrink": ({}, lambda x: np.where(abs(x) <= 0.5, 0, x), lambda x: abs(x) > 0.5),
    "SoftShrink": ({}, lambda x: x - np.clip(x, -0.5, 0.5), lambda x: abs(x) > 0.5),
}
READ_OUTPUT = ("Sqrt", "Sigmoid", "Tanh", "SoftPlus", "ELU")
each_activation = pytest.mark.parametrize("name", DEFINITIONS)


def forward(name, x, output=None):
    y = thnn_cy.updateOutput(name, x, output, **DEFINITIONS[name][0])
    return y[0] if name == "RReLU" else y


def backward(name, x, g, grad_input=None):
    arguments = {key: value for key, value in DEFINITIONS[name][0].items() if key != "eps"}
    if name in READ_OUTPUT:
        arguments["output"] = forward(name, x)
    return thnn_cy.updateGradInput(name, x, g, grad_input, **arguments)


@each_activation
def test_matches_the_definition_at_any_rank(name, dtype, isa, rng):
    _, function, slope = DEFINITIONS[name]
    shapes = [tuple(rng.integers(1, 8, rank)) for rank in range(1, 6)]
    for shape in [(), (0, 3), (2,) * 10, (1031,), *shapes, *((n,) for n in range(1, 70, 3))]:
        x, g = normal(rng, shape, dtype), normal(rng, shape, dtype)
        x *= 0.5 if x.size < 5 else 1  # A slope found from a saturated output has few digits.
        exact = x.astype(np.float64)
        assert_close(forward(name, x, unwritten(shape, dtype)), function(exact))
        assert_close(backward(name, x, g, unwritten(shape, dtype)), g * slope(exact))


@each_activation
def test_kinks_infinities_and_nan(name, dtype, isa):
    _, function, slope = DEFINITIONS[name]
    x = np.array([-1, -0.5, -0.0, 0, 0.5, 1, 1.5, np.inf, -np.inf, np.nan, -np.nan])
    assert_close(forward(name, x.astype(dtype)), function(x))
    assert_close(backward(name, x[:7].astype(dtype), np.ones(7, dtype)), slope(x[:7]))


@each_activation
def test_gradient(name, rng):
    x, g = rng.standard_normal((2, 3, 7))
    assert_gradient(lambda: forward(name, x), x, g, backward(name, x, g))


@each_activation
def test_same_bits_on_any_threads(name, dtype, rng):
    x, g = rng.standard_normal((2, 200_003), dtype)
    y, _ = on_any_threads(lambda: (forward(name, x), backward(name, x, g)))
    assert_close(y, DEFINITIONS[name][1](x.astype(np.float64)))


def whole_range(rng, dtype):
    """Every exponent, denormals included, and much of the range in which exp is finite."""
    limits = np.finfo(dtype)
    anything = np.frombuffer(rng.bytes(10_000 * limits.bits // 8), dtype)
    reach = -1.1 * np.log(limits.smallest_subnormal)
    spread = [rng.uniform(-width, width, 10_000) for width in (1, 10, reach)]
    ends = np.outer([-1, 1], [limits.max, limits.tiny, limits.smallest_subnormal, 200]).ravel()
    return np.concatenate([anything[np.isfinite(anything)], *spread, ends], dtype=dtype)


@pytest.mark.parametrize(
    ("name", "scalars", "function"),
    [
        ("Sigmoid", {}, sigmoid),
        ("Tanh", {}, np.tanh),
        ("LogSigmoid", {}, lambda x: -softplus(-x)),
        ("SoftPlus", {"threshold": np.inf}, softplus),
        ("ELU", {}, lambda x: np.where(x > 0, x, np.expm1(x))),
        ("Sqrt", {}, np.sqrt),
        ("exp", {}, np.exp),
    ],
)
def test_within_three_ulp_over_the_whole_range(name, scalars, function, dtype, isa, rng):
    if np.finfo(np.longdouble).eps > np.finfo(dtype).eps / 100:
        pytest.skip("needs a wider type for the reference")
    x = whole_range(rng, dtype)
    if name == "exp":  # With gradients [0, -1], LogSoftMax's first one is exp(output).
        y = np.stack([x, x], axis=1)
        got = thnn_cy.LogSoftMax_updateGradInput(
            y, np.zeros_like(y) - [dtype(0), dtype(1)], None, y
        )
        got = got[:, 0]
    else:
        got = thnn_cy.updateOutput(name, x, **scalars)
    want = function(x.astype(np.longdouble))
    rounded = want.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (abs(got - want)[finite] / np.spacing(abs(rounded[finite]))).max() <= 3


def test_softplus_is_finite_where_beta_times_x_is_not(dtype, isa):
    x = guarded([np.finfo(dtype).max, 200], dtype)
    np.testing.assert_array_equal(thnn_cy.SoftPlus_updateOutput(x, beta=4, threshold=np.inf), x)


def test_tanh_has_the_slope_of_a_nearly_saturated_output(dtype, isa, rng):
    gaps = rng.uniform(0.5, 1, 100) * np.finfo(dtype).eps ** 0.5
    y = (1 - gaps).astype(dtype)
    gaps = 1 - y.astype(float)
    assert_close(thnn_cy.Tanh_updateGradInput(None, np.ones_like(y), None, y), gaps * (2 - gaps))


def test_sqrt_has_no_gradient_at_zero(dtype, isa):
    x = np.array([0, 4], dtype)
    assert thnn_cy.Sqrt_updateGradInput(x, x + 1, output=np.sqrt(x)).tolist() == [0, 1.25]


@pytest.mark.parametrize(
    ("name", "scalars", "message"),
    [
        ("LeakyReLU", {"negval": -1, "inplace": True}, "negval is -1, expected at least 0 with"),
        ("Threshold", {"threshold": 0, "val": 1, "inplace": True}, "threshold is 0, expected at"),
        ("HardTanh", {"min_val": 2}, "max_val is 1, expected at least 2"),
        ("SoftShrink", {"lambda_": -1}, "lambda_ is -1, expected at least 0"),
        ("RReLU", {"lower": 1, "upper": 0}, "upper is 0, expected at least 1"),
        ("RReLU", {"lower": -1, "inplace": True}, "lower is -1, expected at least 0 with"),
        ("RReLU", {"upper": np.inf}, "expected a finite range"),
    ],
)
def test_scalars_that_would_give_a_wrong_answer_are_refused(name, scalars, message):
    x, g = -np.ones((2, 5))
    with pytest.raises(ValueError, match=message):
        thnn_cy.updateOutput(name, x, **scalars)
    with pytest.raises(ValueError, match=message):
        thnn_cy.updateGradInput(name, x, g, **scalars)
    assert (x == -1).all()
    assert (g == -1).all()


def test_elu_takes_a_negative_alpha_only_going_forward():
    x = -np.ones(3)
    y = thnn_cy.ELU_updateOutput(x, alpha=-1)
    assert_close(y, -np.expm1(x))
    with pytest.raises(ValueError, match="alpha is -1, expected at least 0"):
        thnn_cy.ELU_updateGradInput(x, x, output=y, alpha=-1)
