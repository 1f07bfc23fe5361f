"""Winograd's algorithm on channels-last arrays and along the depth, and its guards' tiles."""

import itertools

import numpy as np
import pytest
from support.checks import TOLERANCE, assert_close, normal, on_any_threads
from support.convolution_cases import Problem
from support.convolution_kinds import Layer
from support.convolution_plans import check_epilogue, check_passes, create, engine, laid_out, run

import thnn_cy
from thnn_cy._core.invoke import latest_report

LAST, PLANAR = "channels-last with gaps", "planar with gaps"
SHAPES = {
    "whole vectors": ("plain", 2, 1, 16, 48, (12, 17), 3, 1, 1),
    "one vector of targets": ("plain", 1, 1, 144, 16, (17, 22), 3, 1, 1),
    "parts of vectors": ("plain", 1, 2, 5, 19, (10, 13), 3, 1, 1),
    "several chunks": ("plain", 1, 1, 141, 9, (6, 9), 3, 1, 1),
    "tall tiles": ("plain", 2, 1, 24, 32, (29, 14), 3, 1, 1),
    "5x5": ("plain", 1, 1, 9, 16, (9, 11), 5, 1, 2),
    "9x9": ("plain", 1, 1, 3, 9, (14, 13), 9, 1, 4),
    "strided": ("plain", 2, 1, 37, 9, (19, 20), 3, 2, 1),
    "dilated": ("plain", 1, 1, 9, 17, (15, 16), 3, 1, 2, (2, 3)),
    "transposed": ("SpatialFullConvolution", 2, 1, 9, 11, (7, 8), (4, 3), 2, 1),
    "two frames": ("plain", 2, 1, 16, 17, (2, 16, 15), 3, 1, 1),
    "volume": ("plain", 1, 1, 17, 32, (11, 12, 11), 3, 1, 1),
    "dilated volume": ("plain", 2, 1, 17, 32, (23, 12, 15), 3, 1, 2, (3, 1, 2)),
    "transposed volume": ("VolumetricFullConvolution", 1, 1, 16, 17, (6, 10, 10), 3),
    "strided volume": ("plain", 1, 1, 9, 8, (7, 9, 10), 3, (2, 1, 1), 1),
}


@pytest.fixture(autouse=True)
def _winograd():
    with thnn_cy.use_convolution("winograd"):
        yield


def convolve(layer, layout=LAST):
    return run(create(layer), layer.x, (layout, layout), "winograd", bias=layer.bias)


@pytest.mark.parametrize("shape", SHAPES)
def test_any_layouts_get_the_whole_epilogue(shape, dtype, isa, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    layer.x[0, :, ..., 2, 3] *= 1000  # Its tiles are repaired, and get the epilogue on their own.
    mixed = [(PLANAR, LAST, "channels-last"), (LAST, PLANAR, PLANAR), (LAST, LAST, PLANAR)]
    for layouts in [(LAST, LAST, "channels-last"), *mixed]:
        check_epilogue(layer, rng, layouts, "winograd")
        assert latest_report()[0] == "winograd"


@pytest.mark.parametrize(
    ("size", "dilation"), [((2, 35, 36), 1), ((11, 23, 12), 1), ((15, 23, 12), (2, 1, 1))]
)
def test_all_three_passes_transform_the_depth(size, dilation, dtype, isa, rng):
    layer = Layer("plain", 1, 1, 63, 64, size, 3, 1, dilation, dilation).draw(rng, dtype)
    for direction in ("forward", "parameters"):
        counts = create(layer, direction).features(layer.x, layer.grad)["winograd"]
        assert counts["depth_points"]
    assert check_passes(layer, (PLANAR, PLANAR), "winograd") == [("winograd", False)] * 3


def takes_tall_tiles(operator, source, target):
    counts = operator.features(source, target)["winograd"]
    return counts["long_points"] > counts["tile_points"] * (0 if source.dtype == np.float32 else 2)


def tall_height(dtype, reach=3):
    return (9 if dtype == np.float32 else 11) - reach


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 1), (7, 2)])
def test_all_three_passes_take_tall_tiles(kernel, stride, dtype, isa, rng):
    rows = tall_height(dtype, -(-kernel // stride)) * stride
    layer = Layer("plain", 5, 1, 17, 24, (rows, 45), kernel, stride, kernel // 2).draw(rng, dtype)
    for direction in ("forward", "parameters"):
        assert takes_tall_tiles(create(layer, direction), layer.x, layer.grad)
    assert check_passes(layer, (PLANAR, PLANAR), "winograd") == [("winograd", False)] * 3
    assert_close(on_any_threads(lambda: convolve(layer)), layer.definition()[0])


@pytest.mark.parametrize("offset", [0, 8, 24])
def test_deep_tall_tiles_keep_the_promised_accuracy(offset, rng):
    layer = Layer("plain", 1, 1, 256, 32, (50, 50), 3).draw(rng, np.float32)
    layer.x += offset
    layer.weight -= layer.weight.mean((1, 2, 3), keepdims=True)
    assert takes_tall_tiles(create(layer), layer.x, layer.grad)
    assert_close(convolve(layer), layer.definition()[0])


def test_plans_with_square_and_tall_tiles_share_an_operator(dtype, rng):
    layer = Layer("plain", 1, 1, 24, 32, (tall_height(dtype), 40), 3, 1, 1).draw(rng, dtype)
    operator, want, tall = create(layer), layer.definition()[0], []
    for rows in (tall_height(dtype), 4):
        x, y = layer.x[:, :, :rows].copy(), want[:, :, :rows].astype(dtype)
        tall.append(takes_tall_tiles(operator, x, y))
        got = run(operator, x, (LAST, LAST), "winograd", bias=layer.bias)
        assert_close(got[:, :, :3], want[:, :, :3])
    assert tall == [True, False]


@pytest.mark.parametrize("size", [(3, 4), (4, 7), (7, 7), (2, 19), (8, 11)])
def test_a_few_tiles_meet_many_filters(size, dtype, isa, rng):
    layer = Layer("plain", 1, 1, 261, 133, size, 3, 1, 1).draw(rng, dtype)
    want = layer.definition()[0]
    assert_close(on_any_threads(lambda: convolve(layer)), want)
    assert_close(run(create(layer), layer.x, (LAST, PLANAR), "winograd", bias=layer.bias), want)


@pytest.mark.parametrize(
    "shape",
    [(2, 19, 37, (70, 75), 3, 1, 1), (1, 35, 20, (171, 165), 3, 2, 1), (1, 9, 20, (27,) * 3, 3)],
)
def test_many_tiles_share_filters_that_each_run_transforms(shape, dtype, isa, rng):
    layer = Layer("plain", 1, *shape).draw(rng, dtype)
    operator, want = create(layer), layer.definition()[0]
    for layout in (LAST, PLANAR):  # Their plans share what the operator has packed.
        assert_close(run(operator, layer.x, (layout, layout), "winograd", bias=layer.bias), want)
    on_any_threads(lambda: convolve(layer))


def test_a_deep_volume_keeps_the_promised_accuracy(rng):
    layer = Layer("plain", 1, 1, 128, 32, (12, 12, 12), 3, 1, 1).draw(rng, np.float32)
    check_passes(layer, ("planar", "planar"), "winograd")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e4, -1e30, 3e38])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_wild_value_touches_only_the_outputs_whose_windows_hold_it(shape, value, dtype, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    place = (0, 1, *(rng.integers(n) for n in layer.size))
    layer.x[place] = np.nan
    holds_it = np.isnan(layer.definition()[0])
    layer.x[place] = value
    want = layer.definition()[0]
    for layout in (LAST, PLANAR):
        got = convolve(layer, layout)
        assert_close(got[~holds_it], want[~holds_it])
        if not 1e38 < value < np.inf:
            assert_close(got, want)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "edge"])
@pytest.mark.parametrize("shape", ["parts of vectors", "9x9", "strided", "dilated", "volume"])
def test_the_source_is_upsampled_and_padded_as_it_is_read(shape, mode, dtype, rng):
    for upsampling in (1, (2, 3, 2)):
        layer = Layer(*SHAPES[shape]).draw(rng, dtype)
        factors = np.resize(upsampling, len(layer.size))
        operator, small = create(layer, mode=mode, upsampling=factors), layer.x
        small[0, :, ..., 0, 1] *= 1000
        large = small
        for axis, factor in enumerate(factors, 2):
            large = large.repeat(factor, axis)
        widths = [(0, 0), (0, 0), *zip(layer.pad, layer.pad_end, strict=True)]
        large = np.pad(large, widths, "constant" if mode == "zeros" else mode)
        weight, bias = layer.weight, layer.bias
        layer.size, layer.pad, layer.pad_end = large.shape[2:], 0, 0
        layer.draw(rng, dtype)
        layer.x, layer.weight, layer.bias = large, weight, bias
        got = run(operator, small, (LAST, LAST), bias=bias)
        assert_close(got, layer.definition()[0])


def test_a_mode_that_no_algorithm_offers_is_refused(rng):
    layer = Layer(*SHAPES["whole vectors"]).draw(rng, np.float32)
    operator, last = create(layer, mode="reflect"), laid_out(layer.x, LAST)[0]
    assert operator.estimate(last, layer.grad)[0] == "winograd"
    assert operator.estimate(layer.x, layer.grad) == (None, np.inf)
    for call, message in [
        (lambda: operator.reshape(layer.x, layer.grad), "only Winograd's"),
        (lambda: operator.reshape(last, layer.grad, algorithm="mm"), "only Winograd's"),
        (lambda: create(layer, mode="wrap"), "mode is 'wrap'"),
        (lambda: create(layer, upsampling=0), "upsampling is 0"),
        (lambda: create(layer, "backward", upsampling=2), "no upsampling"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def derivative_filters(rng, shape, dtype=np.float32):
    weight = normal(rng, shape, float)
    return (weight - weight.mean(tuple(range(2, len(shape))), keepdims=True)).astype(dtype)


@pytest.mark.parametrize("layout", [LAST, PLANAR])
def test_a_sample_has_the_same_bits_beside_any_other(layout, isa, rng):
    layer = Layer("plain", 2, 1, 17, 20, (14, 13), 3).draw(rng, np.float32)
    ordinary, derivatives = layer.weight, derivative_filters(rng, layer.weight.shape)
    first, second = layer.x.copy()
    holed, speckled = second.copy(), second * np.where(rng.random((14, 13)) < 0.05, 1000, 1)
    holed[0, 0, 0] = np.nan
    for layer.weight, layer.x[0] in itertools.product(
        [ordinary, derivatives], [first, first + 288]
    ):
        results = set()
        for layer.x[1] in (second, holed, speckled, second + 288, 100 * second):
            results.add(convolve(layer, layout)[0].tobytes())
        assert len(results) == 1


# Some tiles take a volume's frames or a stride's phases as channels, and the offset cancels only
# across those.
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 32, 40, (30, 31), 3),
        (1, 1, 32, 40, (34, 34), 4, 2),
        (1, 1, 17, 32, (9, 14, 13), 3),
        (1, 1, 47, 48, (9, 14, 13), 3),
        (1, 1, 33, 48, (10, 18, 17), 3),
    ],
)
@pytest.mark.parametrize("layout", [LAST, PLANAR])
def test_an_offset_under_derivative_filters_needs_no_fallback(shape, layout, dtype, isa, rng):
    layer = Layer("plain", *shape).draw(rng, dtype)
    layer.x += 288
    layer.weight = derivative_filters(rng, layer.weight.shape, dtype)
    assert_close(on_any_threads(lambda: convolve(layer, layout)), layer.definition()[0])
    assert latest_report() == ("winograd", False)


@pytest.mark.parametrize("offset", [4, 16, 48])
@pytest.mark.parametrize("size", [(20, 20), (10, 12, 12)])
def test_filters_that_cancel_an_offset_only_across_the_planes(size, offset, rng):
    layer = Layer("plain", 1, 1, 16, 16, size, 3).draw(rng, np.float32)
    layer.x += offset
    layer.weight -= layer.weight.mean(tuple(range(1, layer.x.ndim)), keepdims=True)
    assert_close(convolve(layer), layer.definition()[0])


@pytest.mark.parametrize("layout", [LAST, PLANAR])
def test_bright_pixels_need_no_fallback_and_leave_other_windows_accurate(layout, dtype, isa, rng):
    layer = Layer("plain", 2, 1, 24, 40, (40, 41), 3, 1, 1).draw(rng, dtype)
    dim = layer.definition()[0]
    layer.x += 1000 * (rng.random((2, 1, 40, 41)) < 0.02)
    got, want = on_any_threads(lambda: convolve(layer, layout)), layer.definition()[0]
    assert latest_report() == ("winograd", False)
    assert_close(got, want)
    assert abs(got - want)[want == dim].max() < TOLERANCE[got.dtype] * abs(dim).max()


@pytest.mark.parametrize("planes", [2, 16])
def test_an_offset_in_grad_output_leaves_a_volumes_weight_gradient_accurate(planes, rng):
    for _ in range(6):
        layer = Layer("VolumetricDilatedConvolution", 2, 1, planes, 32, (16, 32, 16), 3, 1, 1)
        layer.draw(rng, np.float32).grad += 100
        assert_close(layer.passes()[2], layer.definition()[2])


def test_a_sequence_does_not_depend_on_the_others_in_planar_copies(rng):
    layer = Layer("plain", 2, 1, 32, 32, (100,), 5, 1, 2).draw(rng, np.float32)
    before = run(create(layer), layer.x, (LAST, PLANAR), "winograd")[1]
    layer.x[0] *= 1000
    after = run(create(layer), layer.x, (LAST, PLANAR), "winograd")[1]
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("size", [(8, 12), (2, 4, 12)])
def test_few_tiles_of_a_changing_weight_have_the_same_bits_on_any_threads(size, direction, rng):
    weight = normal(rng, (64, 64, *[3] * len(size)), np.float32)
    x, y = (np.moveaxis(normal(rng, (1, *size, 64), np.float32), -1, 1) for _ in range(2))
    operator = engine(x.dtype).KeptConvolution(direction, weight, pad=1, pad_end=1, constant=False)

    def convolved():
        operator.reshape(x, y, algorithm="winograd").run(x, y, weight)
        return y.copy()

    on_any_threads(convolved)


def test_a_nan_changes_the_bits_of_its_own_tiles_alone(rng):
    layer = Layer("plain", 1, 1, 16, 16, (40, 40), 3, 1, 1).draw(rng, np.float32)
    before = convolve(layer)
    layer.x[0, 3, 20, 20] = np.nan
    changed = (convolve(layer) != before).any((0, 1))
    assert changed[19:22, 19:22].all()
    assert changed.sum() <= 4 * 4 * 4


@pytest.mark.parametrize(("outputs", "kernel"), [(1, 3), (2, 3), (1, 5)])
def test_the_gradient_of_one_ordinary_plane_needs_no_fallback(outputs, kernel, rng):
    for _ in range(100):
        problem = Problem.draw(rng, np.float32, (1, 1, 20, 20), outputs, (kernel, kernel))
        assert_close(problem.grad_parameters()[0], problem.definition()[2])
        assert problem.reports["grad_parameters"] == ("winograd", False)
