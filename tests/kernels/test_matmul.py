"""Kept matrix products, and through them the GEMM's epilogue and its activations."""

import math
import weakref

import numpy as np
import pytest
from support.checks import assert_close, guarded, normal, on_any_threads, unwritten
from support.kept_plans import GAP, engine, latest_algorithm

from thnn_cy.graph.epilogue import ACTIVATIONS, Epilogue


def with_gaps(values):
    whole = guarded(np.full((*values.shape[:-1], values.shape[-1] + 3), GAP), values.dtype)
    whole[..., 3:] = values
    return whole


def arranged(values, transposed):
    """The same values with gaps between their rows, or between their columns."""
    if transposed:
        return arranged(values.swapaxes(-1, -2), False).swapaxes(-1, -2)
    return with_gaps(values)[..., 3:]


def random_epilogue(rng, channels, dtype):
    arrays = "scale", "bias", "slopes", "output_scale", "output_bias"
    return Epilogue(
        **{name: normal(rng, channels, dtype) for name in arrays if rng.random() < 0.4},
        residual=[None, "before", "after"][rng.integers(3)],
        low=rng.choice([-np.inf, -2]),
        high=rng.choice([np.inf, 3]),
        activation=ACTIVATIONS[rng.integers(len(ACTIVATIONS))] if rng.random() < 0.6 else None,
    )


def check_product(rng, a, b, constant=False):
    """Checks a product with a random epilogue on any threads, and returns its algorithm."""
    products, exact = engine("fully_connected", a.dtype), a.astype(float) @ b
    epilogue = random_epilogue(rng, exact.shape[-1], a.dtype)
    residual = normal(rng, exact.shape, a.dtype) if epilogue.residual else None
    added = [] if residual is None else [residual]

    def run():
        whole = with_gaps(np.full(exact.shape, np.nan, a.dtype))
        output = whole[..., 3:]
        if constant:
            plan = products.KeptFullyConnected(b.T).reshape(a, output, residual, epilogue)
        else:
            plan = products.KeptMatmul(a, b, output, epilogue, residual)
        plan.run(a, *([] if constant else [b]), output, *added)
        assert plan.algorithm == latest_algorithm()
        assert (whole[..., :3] == GAP).all()
        return output

    # An activation can leave a result that is far smaller than the sum's rounding error allows for.
    want = epilogue.apply(exact, residual, -1)
    size = max(abs(want).max(), abs(exact).max(), 1)
    got = on_any_threads(run)
    np.testing.assert_allclose(got, want, rtol=0, atol=100 * np.finfo(a.dtype).eps * size)
    return latest_algorithm()


def operands(rng, dtype, a_shape, b_shape, transposed=(False, False)):
    a, b = normal(rng, a_shape, dtype), normal(rng, b_shape, dtype) / math.sqrt(a_shape[-1])
    return arranged(a, transposed[0]), arranged(b, transposed[1])


def test_every_shape_of_tile_applies_the_epilogue(dtype, isa, rng):
    for rows in (*range(1, 15), 25):
        for columns in (1, 6, 8, 16, 24, 28, 40, 83):
            a, b = operands(rng, dtype, (rows, 7), (7, columns), (False, rows % 2))
            assert check_product(rng, a, b, constant=True) == "prepacked"


@pytest.mark.parametrize("sizes", [(1, 700, 1100), (3, 300, 83), (401, 70, 290), (37, 530, 24)])
def test_a_constant_weight_gives_the_same_bits_on_any_threads(sizes, dtype, isa, rng):
    rows, depth, columns = sizes
    for transposed in (False, False), (False, True), (True, False):
        a, b = operands(rng, dtype, (rows, depth), (depth, columns), transposed)
        check_product(rng, a, b, constant=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "transposed", "algorithm"),
    [
        ((3, 70, 32), (3, 32, 70), (False, True), "gemm"),
        ((2, 1, 50, 300), (3, 300, 41), (True, False), "gemm"),
        ((5, 2, 300), (5, 300, 90), (False, True), "dots"),
        ((5, 2, 300), (5, 300, 90), (False, False), "streamed"),
        ((5, 9, 20), (5, 20, 90), (True, False), "streamed"),
        ((40, 1, 20), (20, 9), (False, False), "gemm"),  # The stack becomes the rows.
    ],
)
def test_each_algorithm_multiplies_stacks(a_shape, b_shape, transposed, algorithm, dtype, isa, rng):
    for _ in range(3):
        assert check_product(rng, *operands(rng, dtype, a_shape, b_shape, transposed)) == algorithm


def test_random_stacks_broadcast_with_any_strides(dtype, rng):
    for _ in range(150):
        stack = rng.integers(1, 4, rng.integers(4))
        rows, depth, columns = rng.choice([1, 1, 2, 9, 33], 3)
        a_stack, b_stack = (np.where(rng.random(len(stack)) < 0.3, 1, stack) for _ in range(2))
        constant = rng.random() < 0.3
        b_stack = b_stack[len(stack) if constant else rng.integers(len(stack) + 1) :]
        shapes = (*a_stack, rows, depth), (*b_stack, depth, columns)
        a, b = operands(rng, dtype, *shapes, rng.random(2) < 0.5)
        if len(stack) and rng.random() < 0.3:
            a = np.broadcast_to(a[:1], a.shape) if rng.random() < 0.5 else a[::-1]
        check_product(rng, a, b, constant)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


DEFINITIONS = {
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * np.array([math.erfc(-float(v) / math.sqrt(2)) / 2 for v in x]),
    "gelu_tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "tanh": np.tanh,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}


def activated(name, x):
    one, y = np.ones((1, 1), x.dtype), unwritten((1, len(x)), x.dtype)
    plan = engine("fully_connected", x.dtype).KeptMatmul(one, x[None], y, Epilogue(activation=name))
    plan.run(one, x[None], y)
    return y[0]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate_everywhere(name, dtype, isa):
    wide = np.geomspace(1e-30, 1e30, 300)
    x = np.r_[np.linspace(-15, 15, 20001), np.linspace(-800, 800, 3201), wide, -wide].astype(dtype)
    with np.errstate(all="ignore"):
        want = DEFINITIONS[name](x.astype(np.longdouble))
    allowed = np.maximum(
        4 * np.finfo(dtype).eps * abs(want), 2e-7 if dtype == np.float32 else 1e-15
    )
    assert (abs(activated(name, x) - want) <= allowed).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_reach_their_limits_and_keep_nan(name, dtype, isa):
    largest = np.finfo(dtype).max
    x = np.array([-np.inf, -largest, np.nan, -np.nan, largest, np.inf], dtype)
    low, high = -(name == "tanh"), [1, 1] if name in ("tanh", "sigmoid") else x[-2:]
    np.testing.assert_array_equal(activated(name, x), [low, low, np.nan, np.nan, *high])


@pytest.mark.parametrize("rows", [1, 7])
def test_a_constant_weight_does_not_drift(rows):
    x, weight = np.full((rows, 300_000), 0.7, np.float32), np.ones((9, 300_000), np.float32)
    y, epilogue = unwritten((rows, 9), np.float32), Epilogue(bias=np.full(9, 1e4, np.float32))
    layer = engine("fully_connected", np.float32).KeptFullyConnected(weight)
    layer.reshape(x, y, epilogue=epilogue).run(x, y)
    assert_close(y, np.full((rows, 9), 220_000))


def test_a_plan_keeps_the_packed_weight_and_not_the_given_one(rng):
    weight, x, y = normal(rng, (6, 10), float)[::2, ::2].copy(), np.ones((2, 5)), np.empty((2, 3))
    want, given = x @ weight.T, weakref.ref(weight)
    layer = engine("fully_connected", float).KeptFullyConnected(weight)
    plan, packed = layer.reshape(x, y), weakref.ref(layer)
    del weight, layer
    assert given() is None
    plan.run(x, y)
    assert_close(y, want)
    del plan
    assert packed() is None


def test_a_weight_may_have_any_strides(rng):
    weight, x, y = normal(rng, (6, 10), float)[::-2, ::2], np.ones((2, 5)), np.empty((2, 3))
    engine("fully_connected", float).KeptFullyConnected(weight).reshape(x, y).run(x, y)
    assert_close(y, x @ weight.T)


ADDS = Epilogue(residual="before")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": np.ones((3, 4))}, "^a has shape"),
        ({"a": np.ones((2, 2, 4))}, "^a has shape"),
        ({"a": np.ones((2, 0))}, "^a has shape"),
        ({"a": np.ones((4, 8))[::2, ::2]}, "^a has steps"),
        ({"a": np.ones((2, 4), np.float32)}, "^a is not an array of float64"),
        ({"a": np.ones(4)}, "^cannot multiply"),
        ({"b": np.ones((5, 3))}, "^b has shape"),
        ({"output": np.ones((3, 2)).T}, "^output has steps"),
        ({"output": np.broadcast_to(np.ones(3), (2, 3))}, "^output has strides"),
        ({"residual": np.ones((2, 3))}, "^a residual goes with"),
        ({"epilogue": ADDS}, "^a residual goes with"),
        ({"epilogue": ADDS, "residual": np.ones(3)}, "^residual has shape"),
        ({"epilogue": Epilogue(bias=np.ones(4))}, "^bias has shape"),
        ({"epilogue": Epilogue(scale=np.ones(3, np.float32))}, "^scale is not an array"),
        ({"epilogue": Epilogue(activation="relu")}, "^activation is 'relu'"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(changes, message):
    arguments = {"a": np.ones((2, 4)), "b": np.ones((4, 3)), "output": np.ones((2, 3)), **changes}
    with pytest.raises((ValueError, TypeError), match=message):
        engine("fully_connected", float).KeptMatmul(**arguments)
