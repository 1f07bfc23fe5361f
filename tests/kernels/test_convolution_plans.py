"""The convolution engine's kept operators and plans: layouts, padding, epilogues and sharing."""

import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import assert_close, memory_in_use, normal, on_any_threads, unwritten
from support.convolution_cases import ALGORITHMS, FORCED
from support.convolution_kinds import LARGE, OPERATORS, Layer, random_layer
from support.convolution_plans import (
    LAYOUTS,
    check_epilogue,
    check_passes,
    create,
    engine,
    laid_out,
    run,
    steps,
)

from thnn_cy import nn
from thnn_cy._core import isa as isa_module
from thnn_cy._core.invoke import latest_report

SHAPES = LARGE | {
    "deep": ("SpatialConvolutionMM", 1, 1, 150, 170, (8, 9), 3, 1, 1),
    "pointwise": ("SpatialConvolutionMM", 3, 1, 50, 70, (15, 13), 1),
    "transposed pointwise": ("SpatialFullConvolution", 3, 1, 50, 70, (15, 13), 1),
    "strided": ("SpatialConvolutionMM", 1, 1, 64, 96, (12, 12), 3, 2, 1),
    "from one pixel": ("SpatialFullConvolution", 20, 1, 60, 30, (1, 1), 4),
}


def unevenly_padded(rng, dtype):
    axes, groups = rng.integers(1, 4), int(rng.choice([1, 1, 3, 17]))
    planes = rng.choice([1, 1, 2] if groups > 3 else [1, 3, 9, 17], 2)
    layer = Layer(
        "plain",
        *(rng.integers(1, 4), groups, *planes),
        size=rng.integers(1, rng.choice([4, 9, 40 // axes], axes)),
        kernel=rng.choice([1, 2, 3, 3, 4], axes),
        stride=rng.choice([1, 1, 2, 3], axes),
        dilation=rng.choice([1, 1, 2], axes),
        pad=rng.choice([0, 0, 1, 4], axes),
        pad_end=rng.choice([0, 1, 2, 5], axes),
    )
    return layer.draw(rng, dtype) or unevenly_padded(rng, dtype)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_any_layouts_and_padding_match_the_definition(algorithm, dtype, isa, rng):
    for layouts in itertools.product(LAYOUTS, repeat=2):
        check_passes(unevenly_padded(rng, dtype), layouts, algorithm)


@pytest.mark.parametrize(
    ("name", "algorithm", "shape", "layout"),
    [
        ("direct", "direct", (2, 2, 5, 9, (11, 21), 3), "planar with gaps"),
        ("im2col", "mm", (2, 2, 5, 9, (11, 21), 1, 2), "planar with gaps"),
        ("implicit_gemm", "virtual_mm", (2, 2, 5, 9, (11, 21), 3, 2), "planar with gaps"),
        ("winograd", "winograd", (2, 2, 17, 19, (11, 21), 3), "planar with gaps"),
        ("winograd", "winograd", (30, 1, 17, 19, (21,), 3), "channels-last with gaps"),
        ("depthwise", "auto", (2, 19, 1, 2, (11, 21), 3, 2), "planar with gaps"),
        ("depthwise_rows", "auto", (3, 19, 1, 1, (300,), 5, 2), "channels-last with gaps"),
    ],
)
def test_each_algorithm_takes_gaps_and_uneven_padding(name, algorithm, shape, layout, dtype, rng):
    layer = Layer("plain", *shape, pad=1, pad_end=3).draw(rng, dtype)
    assert check_passes(layer, (layout, layout), algorithm) == [(name, False)] * 3


@pytest.mark.parametrize(
    ("kernel", "names"),
    [(1, ["pointwise"] * 3), (3, ["im2col", "col2im", "im2col"])],
)
def test_the_special_forms_of_mm_take_gaps(kernel, names, dtype, rng):
    layer = Layer("plain", 3, 2, 5, 9, (11, 21), kernel).draw(rng, dtype)
    assert check_passes(layer, ["planar with gaps"] * 2, "mm") == [(name, False) for name in names]


def test_a_channels_last_batch_of_several_chunks_and_a_rest(rng):
    layer = Layer("plain", 53, 1, 4, 6, (50, 50), 2).draw(rng, np.float32)
    check_passes(layer, ["channels-last with gaps"] * 2)
    check_epilogue(layer, rng, ["channels-last"] * 2)


@pytest.mark.parametrize("operator", OPERATORS[::2])
def test_epilogues_of_random_shapes(operator, dtype, isa, rng):
    for _ in range(5):
        check_epilogue(random_layer(operator, rng, dtype), rng, rng.choice(LAYOUTS, 3))


@pytest.mark.parametrize("value", [1, np.nan])
@pytest.mark.parametrize("shape", SHAPES)
def test_epilogues_of_large_shapes_and_their_fallback(shape, value, dtype, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    layer.x.flat[7] = value
    check_epilogue(layer, rng)
    algorithm, fell_back = latest_report()
    assert fell_back == (algorithm == "winograd" and np.isnan(value))


def test_an_infinite_weight_of_a_transposed_layer_spares_the_far_edges(dtype):
    x, weight = np.ones((1, 1, 2, 2), dtype), np.ones((1, 1, 2, 2), dtype)
    weight[..., 0, 0] = np.inf
    operator = engine(dtype).KeptConvolution("backward", weight)
    output = run(operator, x, added=np.ones((1, 1, 3, 3), dtype), bias=dtype([1]), low=0, high=9)
    assert_close(output[0, 0], [[9, 9, 3], [9, 9, 4], [3, 4, 3]])
    assert latest_report()[1]


@pytest.mark.parametrize(
    ("shape", "algorithm"),
    [("strided depthwise", "auto"), ("few groups", "winograd"), ("many groups", "virtual_mm")],
)
def test_grouped_plans_share_the_weights_that_the_first_one_packed(shape, algorithm, rng):
    layer = Layer(*LARGE[shape]).draw(rng, np.float32)
    operator, output = create(layer), layer.definition()[0]
    run(operator, np.concatenate([layer.x] * 2), algorithm=algorithm)
    layer.weight[...] = np.nan  # A plan that packed or read it again would show this.
    assert_close(run(operator, layer.x, algorithm=algorithm, bias=layer.bias), output)


def test_one_operator_serves_any_shape_algorithm_and_instruction_set(isa, rng):
    layer = Layer("SpatialFullConvolution", 1, 2, 9, 10, (1, 1), (3, 5), 2).draw(rng, np.float32)
    operator, weight, bias = create(layer), layer.weight, layer.bias
    for layer.size in [(3, 2), (40, 37), (6, 30), (4, 4)]:
        layer.draw(rng, np.float32)
        layer.weight, layer.bias = weight, bias
        for algorithm, name in itertools.product(FORCED, isa_module.AVAILABLE):
            isa_module.set_isa(name)
            output = run(operator, layer.x, algorithm=algorithm, bias=bias)
            assert_close(output, layer.definition()[0])


def test_plans_free_their_memory_and_keep_their_operator(rng):
    layer = Layer("plain", 1, 1, 256, 256, (4, 4), 3).draw(rng, np.float32)
    output, used = unwritten(layer.grad.shape, np.float32), []
    for _ in range(40):  # Each packs 2.4 MB.
        plan = create(layer).reshape(layer.x, output, None, steps(bias=layer.bias), "virtual_mm")
        plan.run(layer.x, output)
        used.append(memory_in_use()[1])
    assert_close(output, layer.definition()[0])
    assert used[-1] - used[5] < 20e6


def test_an_operator_lives_as_long_as_its_plans(rng):
    layer = Layer("plain", 1, 1, 2, 2, (4, 4), 3).draw(rng, np.float32)
    operator = create(layer)
    plan, reference = operator.reshape(layer.x, layer.grad), weakref.ref(operator)
    del operator
    assert reference() is not None
    del plan
    assert reference() is None


@pytest.mark.parametrize("algorithm", FORCED)
def test_threads_run_one_plan_at_once(algorithm, rng):
    layer = Layer(*LARGE["few groups"]).draw(rng, np.float32)
    plan = create(layer).reshape(layer.x, layer.grad, algorithm=algorithm)
    inputs = [normal(rng, layer.x.shape, np.float32) for _ in range(24)]
    inputs[3].flat[7] = np.nan

    def convolve(x):
        output = np.empty_like(layer.grad)
        plan.run(x, output)
        return output.tobytes(), latest_report()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(convolve, inputs))
    assert together == [convolve(x) for x in inputs]


def test_a_plan_refuses_other_arrays_and_writes_nothing(rng):
    layer = Layer("plain", 2, 1, 2, 3, (4, 4), 3).draw(rng, np.float32)
    x, y, operator = layer.x, unwritten(layer.grad.shape, np.float32), create(layer)
    plan, last = operator.reshape(x, y), laid_out(y, "channels-last")[0]
    for call, error, message in [
        (lambda: plan.run(x[:1], y), ValueError, "input lacks"),
        (lambda: plan.run(x, last), ValueError, "output lacks"),
        (lambda: plan.run(x, y, y.copy()), TypeError, "takes 2 arrays"),
        (lambda: operator.reshape(x.astype(float), y), TypeError, "input .* float32"),
        (lambda: operator.reshape(x, y, y[:1]), ValueError, "residual has shape"),
        (lambda: operator.reshape(x, y[:1]), ValueError, "output has shape"),
        (lambda: operator.reshape(x[:, :1], y), ValueError, "1 planes, but weight expects 2"),
        (lambda: create(layer, stride=0).reshape(x, y), ValueError, "dH is 0"),
        (lambda: operator.reshape(x, y, grad_bias=layer.bias), ValueError, "only a parameters"),
        (lambda: create(layer, "parameters").reshape(x, y, y), ValueError, "takes no residual"),
        (lambda: create(layer, groups=2), ValueError, "2 groups"),
        (
            lambda: operator.reshape(x, y, None, steps(slopes=x[0, 0, 0])),
            ValueError,
            "slopes has shape",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert np.isnan(y).all()


@pytest.mark.parametrize("direction", ["forward", "backward", "parameters"])
def test_the_choice_is_the_cheapest_by_the_features_and_their_costs(direction, dtype, rng):
    costs, chosen = engine(dtype).costs(), set()
    for _ in range(40):
        planes, size = rng.choice([3, 16, 64], 2), rng.integers(8, 40, 2)
        layer = Layer("plain", 2, 1, *planes, size, rng.choice([1, 3, 5]), rng.integers(1, 3))
        operator = create(layer.draw(rng, dtype), direction)
        source = layer.grad if direction == "backward" else layer.x
        target = np.empty(operator.target_shape(source), dtype)
        parts = {
            name: {feature: costs[feature] * count for feature, count in counts.items()}
            for name, counts in operator.features(source, target).items()
        }
        times = {name: sum(each.values()) for name, each in parts.items()}
        # A second thread repeats the cheaper of Winograd's transforms.
        repeated = {
            name: min(each["filter_points"], each["tile_points"]) * (direction != "parameters")
            for name, each in parts.items()
        }
        if layer.grad.size * layer.weight[0].size > 10_000:  # Tiny calls skip the estimates.
            best = min(times, key=lambda name: times[name] + repeated[name])
            assert operator.reshape(source, target).algorithm in FORCED[best]
            name, nanoseconds = operator.estimate(source, target)
            assert name in FORCED[best]
            assert nanoseconds == pytest.approx(times[best])
            chosen.add(best)
    assert len(chosen) > 2


def test_a_frozen_layer_follows_the_shape_the_threads_and_the_instruction_set(isa, rng):
    layer = nn.SpatialConvolution(16, 32, 3, 3, groups=2).float()
    frozen = layer.freeze()
    for batch, size in [(1, 30), (0, 5), *((2, size) for size in range(3, 12)), (1, 30)]:
        x = normal(rng, (batch, 16, size, size), np.float32)
        for name in isa_module.AVAILABLE:
            isa_module.set_isa(name)
            output = on_any_threads(lambda x=x: frozen.forward(x.astype(">f4")))
            assert_close(output, layer.forward(x))
