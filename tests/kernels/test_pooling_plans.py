"""The pooling planner: each strategy, both layouts, gaps, and different padding on each side."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import assert_close, guarded, normal
from support.kept_plans import engine
from support.pooling_cases import INF, NAN, awkward, by_axis, huge_plane

import thnn_cy
from thnn_cy._core.invoke import latest_report

SEPARABLE = ["direct", "transposed rows", "transposed planes"]
LAYOUTS = ["planar", "channels-last", "planar with gaps", "channels-last with gaps"]
UNTOUCHED = -77


def kept_pooling(kind, windows, *arrays, **options):
    return engine("pooling", arrays[0].dtype).KeptPooling(kind, windows, *arrays, **options)


def laid_out(values, layout):
    """A copy of (N, C, ...) values, and the larger array of which it may be some channels."""
    batch, channels, *sizes = values.shape
    spare = 3 * layout.endswith("gaps")
    last = layout.startswith("channels-last")
    shape = (batch, *sizes, spare + channels) if last else (batch, spare + channels, *sizes)
    whole = guarded(np.full(shape, UNTOUCHED), values.dtype)
    whole = np.moveaxis(whole, -1, 1) if last else whole
    whole[:, spare:] = values
    return whole[:, spare:], whole


def tap_positions(size, window, ceil_mode):
    """An (outputs, kernel) array of input positions."""
    kernel, stride, pad, pad_end, dilation = window
    room = size + pad + pad_end - dilation * (kernel - 1) - 1
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    count -= ceil_mode and (count - 1) * stride >= size + pad
    return np.arange(count)[:, None] * stride - pad + np.arange(kernel) * dilation


def define_argmax(x, taps):
    sizes, planes = x.shape[2:], x.reshape(*x.shape[:2], -1)
    best = np.full(x.shape[:2] + tuple(map(len, taps)), -INF, x.dtype)
    index = np.full(best.shape, -1)
    for tap in itertools.product(*(positions.T for positions in taps)):
        inside = np.prod(np.meshgrid(*map(within, tap, sizes), indexing="ij"), 0, bool)
        at = np.ravel_multi_index(np.ix_(*tap), sizes, mode="clip")
        wins = inside & ((planes[..., at] > best) | np.isnan(planes[..., at]) | (index < 0))
        best, index = np.where(wins, planes[..., at], best), np.where(wins, at, index)
    return best, index


def within(positions, size):
    return (positions >= 0) & (positions < size)


def define_mean(x, sizes, taps, windows, count_include_pad, transposed):
    for size, positions, (_, _, _, pad_end, _) in zip(sizes, taps, windows, strict=True):
        counted = positions < size + pad_end if count_include_pad else within(positions, size)
        matrix = (positions[..., None] == np.arange(size)).sum(1)
        matrix = matrix / np.maximum(counted.sum(1, keepdims=True), 1)
        x = np.tensordot(x, matrix, (2, 0 if transposed else 1))
    return x


def check(rng, kind, shape, windows, dtype, layouts=("planar", "planar"), **options):
    """Runs a plan against the definition, and returns its strategy."""
    ceil_mode, padded = options.pop("ceil_mode", False), options.pop("count_include_pad", True)
    sizes = shape[2:]
    taps = [tap_positions(*each, ceil_mode) for each in zip(sizes, windows, strict=True)]
    shapes = shape, (*shape[:2], *map(len, taps))
    written = 0 if kind == "gradient" else 1
    values = [np.full(each, NAN, dtype) for each in shapes]
    draw = awkward if "max" in kind and rng.integers(2) else normal
    source = values[1 - written] = draw(rng, shapes[1 - written], dtype)
    if kind == "argmax":
        values.append(np.full(shapes[1], -7))
    arrays, wholes = zip(*map(laid_out, values, [*layouts, layouts[1]]), strict=False)

    name = kind if "max" in kind else "padded mean" if padded else "mean"
    plan = kept_pooling(name, windows, *arrays, gradient=kind == "gradient", **options)
    plan.run(*arrays)

    assert latest_report() == (plan.algorithm, False)
    if "max" in kind:
        want, want_indices = define_argmax(source, taps)
        np.testing.assert_array_equal(arrays[1], want)
    else:
        want = define_mean(source, sizes, taps, windows, padded, kind == "gradient")
        assert_close(arrays[written], want)
    if kind == "argmax":
        np.testing.assert_array_equal(arrays[2], want_indices)
        assert arrays[1].tobytes() == want.tobytes()
    for whole in wholes:
        assert (whole[:, : -shape[1]] == UNTOUCHED).all()
    return plan.algorithm


def random_case(rng, kind):
    """A shape and its windows, and the options."""
    axes = int(rng.integers(1, 4))
    while True:
        kernel, stride = rng.choice([1, 2, 3, 3, 4, 5], axes), rng.choice([1, 1, 2, 2, 3], axes)
        dilation = rng.choice([1] if kind == "gradient" else [1, 1, 2, 3], axes)
        pads = rng.integers(kernel // 2 + 1, size=(2, axes))
        windows = np.stack([kernel, stride, *pads, dilation], 1).tolist()
        sizes = rng.integers(2, [6, 12, rng.choice([6, 20, 70])][-axes:]).tolist()
        ceil_mode, padded = map(bool, rng.integers(2, size=2))
        if all(len(tap_positions(*each, ceil_mode)) for each in zip(sizes, windows, strict=True)):
            shape = (int(rng.integers(1, 4)), int(rng.choice([2, 3, 8, 19, 37])), *sizes)
            return shape, windows, {"ceil_mode": ceil_mode, "count_include_pad": padded}


KINDS = ["max", "argmax", "mean", "gradient"]


@pytest.mark.parametrize("strategy", SEPARABLE)
@pytest.mark.parametrize("kind", KINDS)
def test_each_separable_strategy_matches_the_definition(kind, strategy, dtype, isa, rng):
    for _ in range(12):
        shape, windows, options = random_case(rng, kind)
        layouts = rng.choice(LAYOUTS[::2], 2)
        taken = check(rng, kind, shape, windows, dtype, layouts, strategy=strategy, **options)
        assert taken == strategy


@pytest.mark.parametrize("kind", KINDS)
def test_any_two_layouts_match_the_definition(kind, dtype, isa, rng):
    for layouts in itertools.product(LAYOUTS, repeat=2):
        shape, windows, options = random_case(rng, kind)
        check(rng, kind, shape, windows, dtype, layouts, **options)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("kind", ["max", "mean", "gradient"])
@pytest.mark.parametrize(
    ("shape", "windows"),
    [
        ((2, 70, 30, 41), [(3, 2, 0, 1, 1)] * 2),
        ((1, 1100, 7, 9), [(3, 1, 1, 0, 1)] * 2),
        ((2, 19, 33, 50), [(13, 1, 6, 2, 1), (41, 2, 3, 20, 1)]),
        ((3, 21, 9, 11), [(9, 1, 0, 0, 1), (11, 1, 0, 0, 1)]),
    ],
    ids=["several tiles", "strips of channels", "long windows", "whole planes"],
)
def test_large_arrays_in_other_layouts(shape, windows, kind, layout, isa, rng):
    check(rng, kind, shape, windows, np.float32, (layout, layout))


@pytest.mark.parametrize(
    ("kind", "strategy", "windows"),
    [
        *((kind, "global", [(6, 1, 0, 0, 1), (23, 1, 0, 0, 1)]) for kind in KINDS[::2] + KINDS[3:]),
        ("argmax", "gathered", [(2, 1, 0, 0, 2), (3, 2, 0, 0, 1)]),
        ("argmax", "scalar", [(2, 1, 1, 0, 2), (3, 2, 0, 1, 1)]),
    ],
)
def test_the_other_strategies_match_the_definition(kind, strategy, windows, dtype, isa, rng):
    for channels in (1, 5, 200):
        assert check(rng, kind, (2, channels, 6, 23), windows, dtype, strategy=strategy) == strategy


@pytest.mark.parametrize(
    ("strategy", "operator", "shape", "scalars"),
    [
        ("direct", "TemporalMaxPooling", (50, 20), {"kW": 3}),
        ("direct", "SpatialAveragePooling", (4, 20, 90), by_axis("HW", k=3)),
        ("transposed rows", "SpatialMaxPooling", (4, 40, 90), by_axis("HW", k=3, d=2, pad=1)),
        ("transposed planes", "SpatialAveragePooling", (40, 9, 3), by_axis("HW", k=2, d=2)),
        ("global", "SpatialAdaptiveAveragePooling", (4, 7, 7), {"owidth": 1, "oheight": 1}),
        ("gathered", "VolumetricMaxPooling", (4, 8, 8, 8), by_axis("THW", k=2)),
    ],
)
def test_operators_reach_every_strategy(strategy, operator, shape, scalars, dtype, isa):
    thnn_cy.updateOutput(operator, np.zeros(shape, dtype), **scalars)
    assert latest_report() == (strategy, False)


def test_a_plane_beyond_the_scores_is_pooled_by_the_definition():
    thnn_cy.SpatialMaxPooling_updateOutput(huge_plane()[None], **by_axis("HW", k=1, d=46341))
    assert latest_report() == ("scalar", False)


def test_the_repair_of_an_overflow_is_reported(dtype):
    x = np.full((1, 4, 4), np.finfo(dtype).max / 2, dtype)
    assert (thnn_cy.SpatialAveragePooling_updateOutput(x, kW=4, kH=4) == x.flat[0]).all()
    assert latest_report() == ("global", True)


def test_threads_share_a_plan(rng):
    inputs = [normal(rng, (2, 16, 40, 40), np.float32) for _ in range(4)]
    outputs = [np.empty((2, 16, 20, 20), np.float32) for _ in inputs]
    plan = kept_pooling("max", [(3, 2, 0, 1, 1)] * 2, inputs[0], outputs[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(plan.run, inputs * 5, outputs * 5))
    for x, output in zip(inputs, outputs, strict=True):
        taps = tap_positions(40, (3, 2, 0, 1, 1), False)
        np.testing.assert_array_equal(output, define_argmax(x, [taps, taps])[0])


@pytest.mark.parametrize(
    ("kind", "window", "options", "message"),
    [
        ("max", (2, 2, 0, 0, 1), {"strategy": "global"}, "strategy is global, which cannot"),
        ("max", (2, 2, 0, 0, 1), {"strategy": "fastest"}, "strategy is fastest, which cannot"),
        ("max", (2, 0, 0, 0, 1), {}, "stride is 0, expected 1 to"),
        ("max", (2, 2, 0, 0, 1), {"gradient": True}, "has no plan for its gradient"),
        ("mean", (2, 2, 1, 0, 2), {"gradient": True}, "dilation is 2, expected"),
        ("median", (2, 2, 0, 0, 1), {}, "expected 1 to 3 axes and one of"),
        ("argmax", (2, 2, 0, 0, 1), {"indices": np.zeros((1, 2, 4))}, "indices is not an int64"),
        ("argmax", (2, 2, 0, 0, 1), {}, "indices is not an int64"),
    ],
)
def test_a_plan_refuses_what_it_cannot_do(kind, window, options, message):
    with pytest.raises(ValueError, match=message):
        kept_pooling(kind, [window], np.zeros((1, 2, 8)), np.zeros((1, 2, 4)), **options)


def test_a_kept_unpooling_ignores_an_index_out_of_range(dtype):
    x, indices = np.ones((1, 1, 4), dtype), np.array([[[-1, 3, 1, 1 << 62]]])
    y = guarded(np.full((1, 1, 3), NAN), dtype)
    engine("pooling", dtype).KeptUnpooling(x, indices, y).run(x, indices, y)
    assert y.tolist() == [[[0, 1, 0]]]
