"""The native steps of the reductions, softmax and the normalisations, against their definitions."""

import functools

import numpy as np
import pytest
from support.checks import on_any_threads
from support.graphs import assert_close, check, compiled, graph_of
from support.placements import check_placed, draw_images, draw_order, spoiled

from thnn_cy.graph.epilogue import ACTIVATIONS, Epilogue
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.operators.norms import LocalResponse, Normalize
from thnn_cy.graph.operators.rearranging import Transpose
from thnn_cy.graph.operators.reductions import ArgMax, Reduce, Softmax
from thnn_cy.graph.passes.epilogues import fuse_epilogues
from thnn_cy.graph.passes.modulation import modulate_normalisations
from thnn_cy.graph.program import Arenas, Program
from thnn_cy.graph.values import constant
from thnn_cy.graph.views import channels_last, planar

each_order = pytest.mark.parametrize("order", [planar, channels_last])
INSTANCE, GROUP, LAYER = (
    Normalize((2, 3), 1e-5),
    Normalize((1, 2, 3), 1e-5, 2),
    Normalize((1,), 1e-5),
)
NORMS = {"instance": INSTANCE, "group": GROUP, "layer": LAYER}
each_norm = pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)


def draw_axes(rng, ndim):
    return tuple(sorted(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist()))


def check_anywhere(rng, operator, *arrays, **options):
    order = draw_order(rng, arrays[0].ndim)
    check_placed(operator, *arrays, order=order, gaps=rng.integers(2), **options)


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min"])
def test_a_reduction_of_any_axes(kind, dtype, isa, rng):
    for _ in range(25):
        x = spoiled(rng, draw_images(rng, dtype) + 1)
        check_anywhere(rng, Reduce(kind, draw_axes(rng, x.ndim)), x)


@pytest.mark.parametrize("kind", ["sum", "mean"])
def test_a_reduction_of_squares(kind, dtype, isa, rng):
    for _ in range(10):
        x = spoiled(rng, draw_images(rng, dtype))
        check_anywhere(rng, Reduce(kind, draw_axes(rng, x.ndim), squares=True), x)
    long = rng.standard_normal((2, 70_001)).astype(dtype)
    check(Reduce(kind, (1,), squares=True), long)


def test_argmax_finds_the_first_maximum_or_nan(dtype, isa, rng):
    for _ in range(30):
        x = spoiled(rng, draw_images(rng, dtype).round())
        check_anywhere(rng, ArgMax(int(rng.integers(x.ndim))), x)


@pytest.mark.parametrize("logarithm", [False, True])
def test_softmax_along_any_axis(logarithm, dtype, isa, rng):
    for _ in range(25):
        x = spoiled(rng, 10 * draw_images(rng, dtype))
        check_anywhere(rng, Softmax(int(rng.integers(x.ndim)), logarithm), x)


def test_local_response(dtype, isa, rng):
    for _ in range(20):
        operator = LocalResponse(int(rng.integers(1, 7)), 0.3, float(rng.choice([0.75, 0.6])), 2)
        check_anywhere(rng, operator, spoiled(rng, draw_images(rng, dtype), [np.nan]))


@each_order
def test_a_local_response_is_right_although_its_squares_overflow(order, rng):
    x = rng.standard_normal((2, 19, 4, 5), np.float32) * np.float32(1e25)
    check_placed(LocalResponse(4, 1, 0.5, 1), x, order=order(4), gaps=True)


def draw_epilogue(rng, channels, dtype):
    def each_channel():
        return rng.standard_normal(channels).astype(dtype)

    steps = {
        **{name: each_channel() for name in ("scale", "bias", "slopes")},
        **{name: each_channel() for name in ("output_scale", "output_bias")},
        "residual": ("before", "after")[rng.integers(2)],
        "activation": ACTIVATIONS[rng.integers(len(ACTIVATIONS))],
        "low": -0.5,
        "high": 2,
    }
    return Epilogue(**{name: step for name, step in steps.items() if rng.random() < 0.4})


def check_norm(rng, x, axes, groups, order=None):
    channels = x.shape[Normalize(axes, 0).channel_axis(x.ndim)]
    norm = Normalize(axes, 0.01, groups, epilogue=draw_epilogue(rng, channels, x.dtype))
    arrays = [x, *[rng.standard_normal(x.shape, x.dtype)] * bool(norm.epilogue.residual)]
    order = order or draw_order(rng, x.ndim)
    check_placed(norm, *arrays, order=order, gaps=rng.integers(2))


@pytest.mark.parametrize("kind", [*NORMS, "any"])
def test_a_normalisation_with_any_epilogue(kind, dtype, isa, rng):
    for _ in range(20):
        x = spoiled(rng, draw_images(rng, dtype), [np.nan])
        spatial = tuple(range(2, x.ndim))
        layer = (int(rng.choice([1, x.ndim - 1])),)
        usual = {"instance": spatial, "group": (1, *spatial), "layer": layer}
        axes = usual.get(kind) or draw_axes(rng, x.ndim)
        divisors = [n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0]
        check_norm(rng, x, axes, int(rng.choice(divisors)) if 1 in axes and kind != "layer" else 1)


@each_order
@pytest.mark.parametrize("shape", [(1, 6, 131, 133), (2, 32, 47, 50), (1, 2304, 5, 3)])
def test_a_large_normalisation_is_cut_into_pieces(shape, order, rng):
    for norm in NORMS.values():
        x = rng.standard_normal(shape, np.float32)
        check_norm(rng, x, norm.axes, norm.groups, order(4))


@each_order
@pytest.mark.parametrize("norm", [INSTANCE, GROUP], ids=["instance", "group"])
@pytest.mark.parametrize("shape", [(3, 10, 1, 1), (10, 1, 1), (3, 1, 1, 1)])
def test_a_scale_and_a_bias_from_the_inputs_join_the_norm(shape, norm, order, dtype, rng):
    x, residual = (y.transpose(order(4)) for y in rng.standard_normal((2, 3, 10, 6, 7), dtype))
    scale, bias = rng.standard_normal((2, *shape), dtype)
    weight = constant(rng.standard_normal((10, 1, 1), dtype))
    back = Transpose(tuple(map(order(4).index, range(4))))

    def build(x, residual, scale, bias):
        y = apply("add", apply("multiply", norm(back(x)), weight), weight)
        y = apply("add", bias, apply("multiply", scale, y))
        y = apply("add", apply("add", apply("multiply", y, weight), weight), back(residual))
        return Transpose(order(4))(apply("maximum", y, 0))

    passes = modulate_normalisations, fuse_epilogues
    timings = check(build, x, residual, scale, bias, passes=passes)
    large = [timing.operator for timing in timings if np.prod(timing.output) == x.size]
    assert large == ["Normalize + scale + bias + residual + clip"]


@pytest.mark.parametrize(("norm", "shape"), [(INSTANCE, (2, 4, 5, 1)), (LAYER, (2, 4, 1, 1))])
def test_a_scale_that_the_norm_cannot_take_is_left_alone(norm, shape, rng):
    x, scale = rng.standard_normal((2, 4, 5, 6)), rng.standard_normal(shape)
    timings = check(
        lambda x, y: apply("multiply", norm(x), y), x, scale, passes=[modulate_normalisations]
    )
    assert [timing.operator for timing in timings] == ["Normalize", "multiply"]


@each_order
@pytest.mark.parametrize("norm", [INSTANCE, GROUP], ids=["instance", "group"])
@pytest.mark.parametrize("shape", [(3, 6, 5, 7), (1, 6, 131, 133), (2, 38, 47, 50)])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_a_normalisation_overwrites_its_input_with_the_same_bits(scale, shape, norm, order, rng):
    norm = Normalize(norm.axes, 0, norm.groups, epilogue=Epilogue(low=-1, activation="silu"))
    x = (rng.standard_normal([shape[axis] for axis in order(4)]) * scale).astype(np.float32)

    def build(x, keeps):
        x = apply("negative", Transpose(tuple(np.argsort(order(4)).tolist()))(x))
        return [Transpose(order(4))(apply("negative", norm(x))), *[apply("absolute", x)] * keeps]

    builds = [functools.partial(build, keeps=keeps) for keeps in (False, True)]
    in_place, apart = (Program(graph_of(each, x)) for each in builds)
    assert in_place.arena_size < 2 * x.nbytes or x.nbytes < 1 << 14
    y = on_any_threads(lambda: compiled(builds[0], x, passes=[])[0][0])
    np.testing.assert_array_equal(y, apart.run([x], Arenas())[0])


@each_order
@each_norm
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e30, 0), (1e-30, 0)])
def test_a_normalisation_keeps_its_digits(scale, offset, norm, order, isa, rng):
    x = (rng.standard_normal((1, 30, 20, 21)) * scale + offset).astype(np.float32)
    check_placed(Normalize(norm.axes, 0, norm.groups), x, order=order(4))


@each_order
@each_norm
def test_a_normalisation_is_right_although_its_deviations_overflow(norm, order, isa, rng):
    x = rng.choice(np.float32([3e38, 3e38, 3e38, -3e38]), (1, 30, 20, 21))
    check_placed(norm, x, order=order(4))


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp == 1024, reason="long double is double")
@each_norm
@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600, 2.0**1023])
def test_a_normalisation_is_right_although_its_squares_leave_float64(scale, norm, rng):
    x, norm = rng.uniform(-1.9, 1.9, (2, 6, 4, 5)), Normalize(norm.axes, 0, norm.groups)
    assert_close(compiled(norm, x * scale)[0][0], norm.evaluate(x))


@each_order
def test_a_mean_is_right_although_its_sum_overflows(order):
    x = np.full((1, 30, 8, 8), 3e38, np.float32)
    check_placed(Reduce("mean", (2, 3)), x, order=order(4))


@each_order
@pytest.mark.parametrize(
    "operator",
    [Reduce("mean", (2, 3)), Reduce("max", (1,)), Softmax(1), *NORMS.values()],
    ids=repr,
)
def test_the_usual_steps_work_in_place_between_concatenations(operator, order, rng):
    x = rng.standard_normal((2, 22, 6, 7), np.float32)
    timings = check_placed(operator, x, order=order(4), gaps=True)
    assert [timing.operator for timing in timings[:2]] == [operator.name] * 2
    assert len(timings) == 2 or operator == Reduce("max", (1,))


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    "operator",
    [Reduce("sum", (1,)), Reduce("min", (1,)), ArgMax(1), Softmax(1), LAYER],
    ids=repr,
)
def test_long_lines_are_cut_into_parts(operator, axes, rng):
    x = rng.random((3, 150_001), np.float32)
    check_placed(operator, x, order=axes, tolerance=2e-6)
    on_any_threads(
        lambda: compiled(lambda x: operator(Transpose(axes)(x)), x.transpose(axes))[0][0]
    )


@each_order
@pytest.mark.parametrize("batch", [1, 9])
def test_the_bits_of_a_group_norm_do_not_depend_on_the_threads(batch, order, rng):
    x = rng.standard_normal((batch, 12, 90 // batch, 100), np.float32).transpose(order(4))
    back = Transpose(tuple(map(order(4).index, range(4))))
    on_any_threads(lambda: compiled(lambda x: GROUP(back(x)), x)[0][0])
