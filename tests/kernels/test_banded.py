"""The banded engine's layers and chains against their definitions."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support.banded_cases import Layer, definition, draw_layer, draw_shape, draw_window, make_layer
from support.checks import assert_close, normal, on_any_threads
from support.kept_plans import ARRANGEMENTS, Arranged, engine
from support.layouts import broadcast, fortran, reversed_strides, sliced

import thnn_cy
from thnn_cy.graph.epilogue import ACTIVATIONS, Epilogue

CHANNELS_LAST = [name for name in ARRANGEMENTS if "last" in name]

KINDS = ["pointwise", "dense", "depthwise", "transposed", "transposed depthwise"]


def run_chain(layers, x, residual=None, gate=None, arrangement="channels-last with gaps"):
    kept, shape = [layer.kept() for layer in layers], x.shape
    for layer in kept:
        shape = layer.output_shape(shape)
    output = Arranged(np.full(shape, np.nan, x.dtype), arrangement)
    epilogues = [layer.epilogue for layer in layers]
    plan = engine("banded", x.dtype).KeptChain(kept, epilogues, x, output.array, residual, gate)
    plan.run(x, output.array, *(extra for extra in (residual, gate) if extra is not None))
    return output.result()


def check_chain(rng, layers, shape, arrangement=None):
    """Draws the operands and their layouts. Returns the input, the extras and the result."""
    dtype = layers[0].weight.dtype
    x = Arranged(normal(rng, shape, dtype), arrangement or rng.choice(ARRANGEMENTS)).array
    extras = {"gate": normal(rng, shape[:2], dtype)} if rng.random() < 0.2 else {}
    if rng.random() < 0.4:
        for layer in layers:
            shape = layer.kept().output_shape(shape)
        extras["residual"] = Arranged(normal(rng, shape, dtype), rng.choice(CHANNELS_LAST)).array
        layers[-1] = layers[-1].with_residual(str(rng.choice(["before", "after"])))
    arrangement = rng.choice(CHANNELS_LAST)
    y = on_any_threads(lambda: run_chain(layers, x, **extras, arrangement=arrangement))
    assert_close(y, definition(layers, x, **extras))
    return x, extras, y


@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_matches_its_definition(kind, dtype, isa, rng):
    for _ in range(25):
        shape = draw_shape(rng)
        check_chain(rng, [draw_layer(rng, dtype, kind, shape)], shape)


@pytest.mark.parametrize("inputs", [2, 9, 300])
def test_a_pixel_of_16_outputs_has_the_same_bits_in_any_tile(inputs, isa, rng):
    layers = [make_layer(rng, np.float32, inputs, 16, (2,))]
    x = Arranged(normal(rng, (1, inputs, 25), np.float32), "channels-last").array
    whole = run_chain(layers, x)
    assert_close(whole, definition(layers, x))
    for width in range(1, 16):
        np.testing.assert_array_equal(run_chain(layers, x[..., : width + 1]), whole[..., :width])


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (4, 1)])
def test_each_depthwise_kernel_at_the_edges_of_its_tiles(kernel, stride, dtype, isa, rng):
    for width in (1, 7, 8, 9, 14, 16, 25, 34):
        window = {"stride": stride, "pad": kernel // 2, "pad_end": kernel // 2}
        layer = make_layer(rng, dtype, 35, 35, (kernel, kernel), groups=35, **window)
        check_chain(rng, [layer], (1, 35, 6, width), "channels-last")


@pytest.mark.parametrize("kernel", [(5, 1), (1, 2), (2, 9), (1, 14), (1, 39)], ids=str)
def test_a_depthwise_row_of_any_length_goes_in_runs(kernel, dtype, isa, rng):
    pad = [length // 2 for length in kernel]
    for width in (3, 8, 21, 70):
        layer = make_layer(rng, dtype, 19, 19, kernel, groups=19, pad=pad, pad_end=pad)
        check_chain(rng, [layer], (1, 19, 4, width), "channels-last")


@pytest.mark.parametrize("inputs", [1, 2, 3, 4, 5, 263])
def test_each_width_of_a_panel_with_each_remainder_of_the_depth(inputs, dtype, isa, rng):
    for outputs in (3, 4, 7, 8, 10, 12, 15, 16, 29, 57, 64):
        layer = make_layer(rng, dtype, inputs, outputs, (1, 1))
        check_chain(rng, [layer], (1, inputs, 3, int(rng.integers(4, 10))), "channels-last")


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_few_outputs_and_their_residual_may_have_any_layout(arrangement, dtype, isa, rng):
    for outputs in range(1, 8):
        batch, _, *size = draw_shape(rng)
        x = normal(rng, (batch, int(rng.integers(8, 40)), *size), dtype)
        x = Arranged(x, rng.choice(ARRANGEMENTS)).array
        kernel, options = draw_window(rng, size) if outputs % 2 else ([1] * len(size), {})
        layer = make_layer(rng, dtype, x.shape[1], outputs, tuple(kernel), **options)
        layer = layer.with_residual(str(rng.choice(["before", "after"])))
        assert layer.kept().has_few_outputs
        added = fortran(normal(rng, layer.kept().output_shape(x.shape), dtype))
        y = run_chain([layer], x, added, arrangement=arrangement)
        assert_close(y, definition([layer], x, added))


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 5)])
def test_weights_that_are_too_large_for_the_cache(kernel, groups, dtype, isa, rng):
    layer = make_layer(rng, dtype, 300, 165, (kernel, kernel), groups=groups)
    check_chain(rng, [layer], (1, 300, 7, 7), "channels-last")


def rectified(rng, shape, dtype):
    """Two thirds of it are zeros, which is enough for the engine to skip them."""
    return Arranged(np.maximum(normal(rng, shape, dtype) - 0.45, 0), "channels-last").array


@pytest.mark.parametrize("inputs", [32, 65, 128, 300, 523])
def test_skipping_zeros_changes_no_bit(inputs, dtype, isa, rng):
    for outputs in (48, 69, 80, 104, 130, 230, 330):
        layer = make_layer(rng, dtype, inputs, outputs, (1,))
        layer = layer.with_residual(str(rng.choice(["before", "after"])))
        x = rectified(rng, (1, inputs, int(rng.integers(24, 200))), dtype)
        x[0, rng.integers(inputs, size=2), :2] = np.nan, np.inf
        added = rectified(rng, (1, outputs, x.shape[2]), dtype)
        # So few pixels go to the GEMM.
        pieces = [np.s_[..., start : start + 20] for start in range(0, x.shape[2], 20)]
        apart = np.concatenate([run_chain([layer], x[at], added[at]) for at in pieces], 2)
        np.testing.assert_array_equal(run_chain([layer], x, added), apart)


@pytest.mark.parametrize(
    "options", [{"stride": 2, "pad": 1}, {"groups": 2}, {"transposed": True, "stride": 2}], ids=str
)
def test_zeros_are_skipped_under_any_window(options, dtype, rng):
    first, second = (
        make_layer(rng, dtype, 70, 128, (3, 3), **options),
        normal(rng, (64, 128), dtype),
    )
    clipped = Epilogue(low=0, output_scale=rng.uniform(1, 2, 128).astype(dtype))
    layers = [replace(first, epilogue=clipped), Layer(second[..., None, None])]
    layers, x = layers[: 2 - ("transposed" in options)], rectified(rng, (2, 70, 17, 19), dtype)
    assert_close(on_any_threads(lambda: run_chain(layers, x)), definition(layers, x))


@pytest.mark.parametrize("place", [None, "before", "after"])
def test_an_input_of_many_zeros_gets_every_step_of_the_epilogue(place, dtype, rng):
    x, channels = rectified(rng, (1, 64, 50), dtype), rng.uniform(0.5, 1.5, 133).astype(dtype)
    weight, added = normal(rng, (133, 64, 1), dtype), place and rectified(rng, (1, 133, 50), dtype)
    arrays = "scale", "bias", "slopes", "output_scale", "output_bias"
    steps = [{name: channels} for name in arrays] + [{"activation": name} for name in ACTIVATIONS]
    for step in [{"low": 0}, *steps]:
        layers = [Layer(weight / 8, {}, Epilogue(residual=place, **step))]
        assert_close(run_chain(layers, x, added), definition(layers, x, added))


def test_a_zero_still_meets_an_infinite_weight(dtype, rng):
    layer, x = Layer(normal(rng, (64, 64, 1), dtype)), rectified(rng, (1, 64, 50), dtype)
    layer.weight[63, 63] = np.inf
    np.testing.assert_array_equal(np.isnan(run_chain([layer], x)[0, 63]), x[0, 63] == 0)


@pytest.mark.parametrize("outputs", [64, 100])
def test_a_weight_that_changes_is_checked_in_each_run(outputs, dtype, rng):
    x, weight = rectified(rng, (1, 64, 50), dtype), normal(rng, (outputs, 64, 1), dtype)
    y = Arranged(np.zeros((1, outputs, 50), dtype), "channels-last").array
    plan = engine("banded", dtype).KeptRepacking(x, y, weight)
    for row, value in (0, np.nan), (40, np.inf), (outputs - 1, -np.inf), (0, 1):
        changed = weight.copy()
        changed[row, 63] = value
        plan.run(x, y, changed)
        np.testing.assert_array_equal(y, run_chain([Layer(changed)], x))


def test_planning_for_a_changing_weight_reads_only_its_own_memory():
    x = np.zeros((1, 50, 4096), np.float32).transpose(0, 2, 1)
    y, weight = np.ones_like(x), np.ones((4096, 4096, 1), np.float32)
    engine("banded", x.dtype).KeptRepacking(x, y, weight).run(x, y, weight)
    assert not y.any()


def test_a_zero_still_changes_the_sign_of_a_zero_sum(dtype):
    layer = Layer(np.ones((64, 64, 1), dtype), {}, Epilogue(bias=np.full(64, -0.0, dtype)))
    x = Arranged(np.zeros((1, 64, 50), dtype), "channels-last").array
    assert not np.signbit(run_chain([layer], x)).any()


def test_a_chain_gives_the_bits_of_its_layers_run_apart(dtype, isa, rng):
    for _ in range(25):
        shape = current = draw_shape(rng)
        kinds = [rng.choice(["pointwise", "dense", "depthwise"])]
        kinds += [*rng.choice(["pointwise", "depthwise"], rng.integers(1, 5))]
        layers = []
        for kind in kinds:
            layers.append(draw_layer(rng, dtype, kind, current, first=not layers))
            current = layers[-1].kept().output_shape(current)
        x, extras, y = check_chain(rng, layers, shape)
        x = run_chain(layers[:1], x, gate=extras.get("gate"))
        for layer in layers[1:-1]:
            x = run_chain([layer], x)
        np.testing.assert_array_equal(y, run_chain(layers[-1:], x, extras.get("residual")))


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "projects"),
    [
        pytest.param((1, 16, 150, 40), 3, 2, True, id="tall"),
        pytest.param((1, 8, 3, 700), 5, 1, True, id="wide"),
        pytest.param((1, 128, 7, 7), 5, 1, False, id="deep"),
        pytest.param((5, 16, 20, 20), 3, 1, True, id="batched"),
    ],
)
def test_an_inverted_bottleneck_that_threads_share(shape, kernel, stride, projects, dtype, rng):
    wide = 4 * shape[1]
    window = {"stride": stride, "pad": kernel // 2, "pad_end": kernel // 2}
    layers = [
        make_layer(rng, dtype, shape[1], wide, (1, 1)),
        make_layer(rng, dtype, wide, wide, (kernel, kernel), groups=wide, **window),
        make_layer(rng, dtype, wide, 24, (1, 1)),
    ]
    check_chain(rng, layers[: 2 + projects], shape, "channels-last")


def test_a_depthwise_layer_copies_pixels_that_would_conflict_in_the_cache(dtype, rng):
    layer = make_layer(rng, dtype, 128, 128, (5, 5), groups=128, pad=2, pad_end=2)
    check_chain(rng, [layer], (2, 128, 30, 19), "channels-last")


def test_a_depthwise_weight_that_is_not_finite_meets_the_padding(dtype, rng):
    layer = make_layer(rng, dtype, 9, 9, (3, 3), groups=9, pad=1, pad_end=1)
    layer.weight[4, 0, 0, 0] = np.nan
    y = run_chain([layer], normal(rng, (1, 9, 6, 11), dtype))
    assert np.isnan(y[:, 4]).all()
    assert np.isfinite(np.delete(y, 4, axis=1)).all()


def test_maxima_leave_out_the_padding_and_keep_nan(dtype, isa, rng):
    x = Arranged(normal(rng, (2, 19, 9, 21), dtype) - 5, "channels-last").array
    x[rng.random(x.shape) < 0.02] = np.nan
    options = {"groups": 19, "stride": 2, "pad": 1, "pad_end": 1, "pools": True}
    y = run_chain([Layer(np.zeros((19, 1, 3, 3), dtype), options)], x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    np.testing.assert_array_equal(y, windows[:, :, ::2, ::2].max((4, 5)))


@pytest.mark.parametrize("layout", [fortran, sliced, reversed_strides, broadcast])
@pytest.mark.parametrize("kind", KINDS)
def test_the_input_may_have_any_strides(kind, layout, dtype, rng):
    for _ in range(5):
        x = normal(rng, draw_shape(rng), dtype)
        layers = [draw_layer(rng, dtype, kind, x.shape)]
        for view in (layout(x), np.moveaxis(layout(np.moveaxis(x, 1, -1).copy()), -1, 1)):
            assert_close(run_chain(layers, view), definition(layers, view))


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_does_not_depend_on_the_others(kind, dtype, rng):
    x = Arranged(normal(rng, (3, 12, 9, 11), dtype), "channels-last").array
    x[0] = np.nan
    layers = [draw_layer(rng, dtype, kind, x.shape)]
    np.testing.assert_array_equal(run_chain(layers, x)[1:2], run_chain(layers, x[1:2]))


def test_a_plan_keeps_its_layers_alive_and_names_them(dtype, rng):
    layers = [
        make_layer(rng, dtype, 3, 8, (3,)).kept(),
        make_layer(rng, dtype, 8, 8, (3,), groups=8).kept(),
        make_layer(rng, dtype, 8, 1, (1,)).kept(),
    ]
    x, y = np.zeros((1, 3, 9), dtype), np.zeros((1, 1, 5), dtype)
    plan = engine("banded", dtype).KeptChain(layers, [None] * 3, x, y)
    reference = weakref.ref(layers[0])
    del layers
    gc.collect()
    assert reference()
    assert plan.algorithm == "implicit GEMM + depthwise + dots"


def test_the_estimate_chains_a_large_image(rng):
    thnn_cy.set_num_threads(1)
    cycles = engine("banded", np.float32).chain_cycles
    expand = make_layer(rng, np.float32, 16, 96, (1, 1)).kept()
    filtering = make_layer(rng, np.float32, 96, 96, (3, 3), groups=96, pad=1, pad_end=1).kept()
    apart = cycles([expand], (1, 16, 112, 112)) + cycles([filtering], (1, 96, 112, 112))
    assert cycles([expand, filtering], (1, 16, 112, 112)) < apart


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 3}, "cannot make 3 groups"),
        ({"stride": 0}, "dH"),
        ({"pad": -1}, "padH"),
        ({"mode": "wrap"}, "mode is 'wrap'"),
        ({"adjustment": 1}, "adjH"),
        ({"transposed": True, "upsampling": 2}, "no padding mode or upsampling"),
    ],
)
def test_a_bad_layer_is_refused(options, message, dtype):
    with pytest.raises(ValueError, match=message):
        engine("banded", dtype).KeptLayer(np.ones((4, 2, 3, 3), dtype), **options)


def test_a_bad_plan_is_refused(dtype):
    banded = engine("banded", dtype)
    layer = banded.KeptLayer(np.ones((4, 4, 3, 3), dtype), pad=1, pad_end=1)
    x, y = (Arranged(np.ones((1, 4, 5, 5), dtype), "channels-last").array for _ in range(2))
    for arguments, message in [
        (([], [], x, y), "a chain has 1 to"),
        (([layer, layer], [None, None], x, y), "cannot follow"),
        (([layer], [None], x[:, :3], y), "input has shape"),
        (([layer], [None], x, y[:, :, :4]), "output has shape"),
        (([layer], [None], x, np.ascontiguousarray(y)), "expected a channels-last array"),
        (([layer], [None], x, y, x), "asks for a residual"),
        (([layer], [None], x, y, None, np.ones((1, 5), dtype)), "gate has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            banded.KeptChain(*arguments)
