"""The fused elementwise engine, and the pass that groups nodes for it."""

import inspect

import numpy as np
import pytest
from support.checks import THREAD_COUNTS, guarded
from support.graphs import assert_close, check, compiled, graph_of
from support.kept_plans import engine
from support.strided import GAP, random_shape, random_view

import thnn_cy
from thnn_cy.graph.functions import FUNCTIONS, OPCODES
from thnn_cy.graph.operators.elementwise import Cast, apply, clip
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Slice, Transpose
from thnn_cy.graph.passes.expressions import fuse_expressions
from thnn_cy.graph.values import constant

FUSING = (fuse_expressions,)
SPECIAL = [0, -0.0, 0.5, 1, 1.5, 2, 2.5, 3, 0.3, 7, 40, 1e4, 2**23 + 1, 1e18, 1e-40, np.inf, np.nan]
# These give up the relative accuracy of tiny results.
COARSE = {"hard_swish", "silu", "gelu", "gelu_tanh", "mish"}


def arity(name):
    function = OPCODES[name]
    if isinstance(function, np.ufunc):
        return function.nin
    return 3 if name == "where" else len(inspect.signature(function).parameters)


def run(instructions, output, *inputs, dtype=None):
    plan = engine("expression", dtype or output.dtype).KeptExpression(instructions, output, *inputs)
    plan.run(output, *[x for x in inputs if not isinstance(x, float)])
    return output


def run_one(name, *inputs):
    return run([(name, range(len(inputs)))], np.empty(inputs[0].shape, inputs[0].dtype), *inputs)


def operators(build, *arrays):
    return [timing.operator for timing in check(build, *arrays, passes=FUSING)]


def test_every_opcode_has_a_definition():
    assert set(engine("expression", np.float32).OPCODES) == set(OPCODES) >= set(FUNCTIONS)


def test_opcodes_at_special_values(dtype, isa, rng):
    values = np.array([*SPECIAL, *np.negative(SPECIAL), *rng.normal(0, 3, 6)], dtype)
    eps = np.finfo(dtype).eps
    for name in OPCODES:
        inputs = [np.ascontiguousarray(x) for x in np.meshgrid(*[values] * arity(name))]
        with np.errstate(all="ignore"):
            expected = OPCODES[name](*[x.astype(float) for x in inputs]).astype(dtype)
        got = run_one(name, *inputs)
        if name == "multiply_add":  # Whether the product is rounded is left open.
            got, expected = (y[(np.abs(inputs) < 10).all(0)] for y in (got, expected))
        slack = 8 * eps if name in {*COARSE, "multiply_add"} else np.finfo(dtype).tiny
        np.testing.assert_allclose(got, expected, rtol=32 * eps, atol=slack, err_msg=name)
        if name in {"floor", "ceil", "rint", "power", "half_power", "sin"}:
            assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all(), name


def ulps(got, exact):
    return abs(got - exact) / np.spacing(abs(exact).astype(got.dtype))


def test_sines_are_accurate(dtype, isa, rng):
    turns = np.arange(1, 3000) * (np.pi / 2)
    x = np.r_[turns, rng.normal(size=9000) * 10 ** rng.uniform(-3, 8, 9000)].astype(dtype)
    for name in ("sin", "cos"):
        assert ulps(run_one(name, x), FUNCTIONS[name](x.astype(np.longdouble))).max() < 4


def test_erf_is_accurate(dtype, isa, rng):
    """The grid crosses the change of formula at 1, and the point where the result becomes 1."""
    tiny = np.exp2(rng.uniform(np.finfo(dtype).minexp, 0, 3000))
    x = np.r_[np.linspace(-7, 7, 28_001), tiny, -tiny].astype(dtype)
    assert ulps(run_one("erf", x), FUNCTIONS["erf"](x.astype(float))).max() < 8


def test_powers_are_accurate(dtype, isa, rng):
    most = np.finfo(dtype).maxexp - 2
    x = np.exp2(rng.choice([0.01, 1, most], 9000) * rng.uniform(-1, 1, 9000)).astype(dtype)
    size = rng.uniform(-most, most, 9000) * rng.choice([0.01, 1], 9000)
    y = (size / np.log2(np.where(x == 1, 2, x))).astype(dtype)
    exact = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
    assert (ulps(run_one("power", x, y), exact) < 4 + abs(size) / 16).all()


def test_random_views(dtype, isa, rng):
    instructions = [("multiply", (0, 3)), ("subtract", (~0, 1)), ("maximum", (~1, 2))]
    for _ in range(120):
        thnn_cy.set_num_threads(int(rng.integers(1, 4)))
        shape, inputs = random_shape(rng), []
        for kind in rng.choice([dtype] * 8 + [bool, "u1", "i4", "i8", "f4", "f8"], 3):
            x, _ = random_view(rng, shape, kind, broadcasts=True)
            x[...] = rng.integers(0, 99, x.shape)
            inputs.append(np.broadcast_to(x, shape))
        a, b, c = (x.astype(dtype) for x in inputs)
        expected, truths = np.maximum(a * 3 - b, c), rng.random() < 0.2
        output, whole = random_view(rng, shape, bool if truths else dtype)
        run(instructions, output, *inputs, 3.0, dtype=dtype)
        assert np.array_equal(output, expected.astype(output.dtype))
        output[...] = GAP
        assert (whole == np.array(GAP, whole.dtype)).all()


def test_bits_do_not_depend_on_the_threads(dtype, rng):
    x, results = guarded(rng.normal(size=100_003), dtype), set()
    for threads in THREAD_COUNTS:
        thnn_cy.set_num_threads(threads)
        results.add(run([("exp", (0,)), ("sin", (~0,))], guarded(x), x).tobytes())
    assert len(results) == 1


def test_bad_expressions_are_refused():
    x = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="takes 2 operands"):
        run([("add", (0,))], x.copy(), x)
    with pytest.raises(KeyError):
        run([("add", (0, ~0))], x.copy(), x)
    with pytest.raises(TypeError, match="int16"):
        run([("negative", (0,))], x.copy(), x.astype(np.int16))
    with pytest.raises(ValueError, match="registers"):
        run([("exp", (0,))] * 300, x.copy(), x)


def test_random_graphs(dtype, isa, rng):
    exact = ["add", "subtract", "multiply", "minimum", "maximum", "leaky"]

    def build(*inputs):
        rng = np.random.default_rng(seed)
        values = [*inputs, constant(rng.normal(size=shape[-1]), dtype), constant(0.5, dtype)]
        for _ in range(rng.integers(1, 45)):
            a, b, c = (values[-min(rng.geometric(0.3), len(values))] for _ in range(3))
            a = inputs[rng.integers(len(inputs))] if rng.random() < 0.4 else a
            match rng.integers(6):
                case 0:
                    y = apply(rng.choice(["tanh", "sin", "absolute", "sigmoid"]), a)
                case 1:
                    y = apply("where", apply("less", inputs[0], inputs[-1]), b, c)
                case 2:
                    y = clip(a, -2, 2)
                case _:
                    y = apply(rng.choice(exact), a, clip(b, -1, 1))
            values.append(y)
        return [values[-1], values[rng.integers(len(values))]]

    for seed in rng.integers(1 << 30, size=25):  # noqa: B007
        shape, arrays = (2, int(rng.integers(1, 9)), int(rng.integers(1, 70))), []
        for _ in range(rng.integers(1, 16)):
            x = rng.normal(size=np.where(rng.random(3) < 0.1, 1, shape)).astype(dtype)
            arrays.append(np.where(rng.random(x.shape) < 0.01, np.nan, x))
        check(build, *arrays, passes=FUSING, tolerance=300 * np.finfo(dtype).eps)


def test_a_tree_is_one_step(dtype, rng):
    def build(x, y):
        shared = apply("exp", x)
        return clip(apply("add", y, apply("multiply", shared, apply("tanh", shared))), 0, 6)

    assert operators(build, *rng.normal(size=(2, 3, 50)).astype(dtype)) == [
        "exp, tanh, multiply_add, clip"
    ]


def test_no_work_is_repeated(rng):
    def build(x, small):
        shared = apply("exp", apply("multiply", x, apply("log", small)))
        return [apply("negative", shared), apply("absolute", shared)]

    x = rng.random((5, 40), np.float32)
    assert operators(build, x, x[:, :1]) == ["log", "multiply, exp", "negative", "absolute"]


def test_a_long_sum_is_cut_at_the_limit_on_arrays(rng):
    def build(total, *others):
        for x in others:
            total = apply("add", total, x)
        return total

    assert len(operators(build, *rng.random((31, 9), np.float32))) == 3


def test_a_long_chain_has_few_nodes():
    def build(x):
        for _ in range(5000):
            x = apply("tanh", x)
        return x

    assert len(list(fuse_expressions(graph_of(build, np.zeros(3))).nodes())) == 250


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 2.5])
def test_constant_powers(exponent, dtype):
    x = np.array([-np.inf, -3, -0.0, 0, 0.3, 2, np.inf, np.nan], dtype)
    (got,), (timing,) = compiled(lambda x: apply("power", x, exponent), x, passes=())
    with np.errstate(all="ignore"):
        assert_close(got, np.power(x, np.full_like(x, exponent)))
    assert timing.algorithm == "fused"


def test_one_hot(rng):
    def build(x):
        numbers = constant(np.arange(37), np.int32)
        return Cast(np.dtype("f4"))(apply("equal", Broadcast((50, 37))(x), numbers))

    assert operators(build, rng.integers(40, size=(50, 1), dtype=np.int32)) == ["equal"]


def test_large_integers_compare_exactly():
    x = np.arange(-2, 3) + (1 << 24)
    for n in (x[1], x[2], x[3], 1 << 60):
        check(lambda x, n=n: apply("equal", x, constant(n)), x, native=False)
    check(lambda x, y: apply("less", x, y), x + (1 << 60), x[::-1] + (1 << 60), native=False)


def test_casts_keep_their_rounding():
    def build(x):
        narrow = Cast(np.dtype("f4"))(apply("add", x, 1))
        wide = apply("subtract", Cast(np.dtype("f8"))(narrow), 1)
        return [wide, Cast(np.dtype(bool))(x), Cast(x.dtype)(x)]

    check(build, np.array([0, 1e-300, 1e-9, 0.5, np.nan]), passes=FUSING)


def test_the_result_goes_into_a_concatenation_in_its_largest_inputs_order(rng):
    def build(x, gate):
        x = Transpose((0, 3, 1, 2))(x)
        parts = apply("multiply", gate, Slice(1, range(3))(x)), apply("exp", x)
        return Transpose((0, 2, 3, 1))(Concatenate(1)(*parts))

    x, gate = rng.random((2, 6, 7, 5), np.float32), rng.random((2, 3, 1, 1), np.float32)
    assert operators(build, x, gate) == ["multiply", "exp"]
