"""The locally connected layers against their definition."""

import itertools
import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.kept_plans import ARRANGEMENTS, Arranged, engine, latest_algorithm

import thnn_cy
from thnn_cy._core.invoke import latest_report

forward = thnn_cy.SpatialConvolutionLocal_updateOutput
backward = thnn_cy.SpatialConvolutionLocal_updateGradInput
accumulate = thnn_cy.SpatialConvolutionLocal_accGradParameters

# What an algorithm has in the vector lanes, and a batch that suits it.
ALGORITHMS = {"taps": 2, "samples": 19, "positions": 5}
EVERY_ALGORITHM = pytest.mark.parametrize(("lanes", "batch"), ALGORITHMS.items())
EVERY_RANK = pytest.mark.parametrize("axes", [1, 2, 3])


class Layer(NamedTuple):
    """A tuple has an item for each spatial axis. `pad_end` is the padding after the image."""

    batch: int
    inputs: int
    outputs: int
    size: tuple
    kernel: tuple
    stride: tuple = ()
    pad: tuple = ()
    pad_end: tuple = ()

    @property
    def strides(self):
        return self.stride or (1,) * len(self.size)

    @property
    def pads(self):
        before = self.pad or (0,) * len(self.size)
        return list(zip(before, self.pad_end or before, strict=True))

    @property
    def out(self):
        axes = zip(self.size, self.kernel, self.strides, self.pads, strict=True)
        return tuple((n + sum(p) - k) // d + 1 for n, k, d, p in axes)

    @property
    def scalars(self):
        scalars = {"featFirst": True} if len(self.size) == 1 else {}
        for axis, d, pads in zip("THW"[-len(self.size) :], self.strides, self.pads, strict=True):
            scalars |= {f"d{axis}": d, f"pad{axis}": pads[0]}
            scalars |= {f"padEnd{axis}": pads[1]} if self.pad_end else {}
        return scalars

    def function(self, verb):
        kind = ["Temporal", "Spatial", "Volumetric"][len(self.size) - 1]
        return partial(getattr(thnn_cy, f"{kind}ConvolutionLocal_{verb}"), **self.scalars)

    @property
    def shapes(self):
        """Of input, weight, bias and gradOutput."""
        return (
            (self.batch, self.inputs, *self.size),
            (*self.out, self.outputs, self.inputs, *self.kernel),
            (self.outputs, *self.out),
            (self.batch, self.outputs, *self.out),
        )

    def arrays(self, rng, dtype):
        return [normal(rng, shape, dtype) for shape in self.shapes]


def by_definition(layer, x, weight, bias, g, scale):
    """output, gradInput, and gradWeight and gradBias added to weight and bias."""
    x, weight, bias, g = (np.asarray(array, np.float64) for array in (x, weight, bias, g))
    axes = tuple(range(2, x.ndim))
    padded = np.pad(x, [(0, 0), (0, 0), *layer.pads])
    grad_padded = np.zeros_like(padded)

    def windows(array):
        """A view of shape (*positions, N, I, *kernel)."""
        every = sliding_window_view(array, layer.kernel, axes, writeable=True)
        taken = every[:, :, *(slice(None, None, d) for d in layer.strides)]
        return np.moveaxis(taken, (0, 1), (len(axes), len(axes) + 1))

    patches = windows(padded).reshape(*layer.out, layer.batch, -1)
    filters = weight.reshape(*layer.out, layer.outputs, -1)
    g_by_position = np.moveaxis(g, (0, 1), (-2, -1))

    output = np.moveaxis(patches @ filters.mT, (-2, -1), (0, 1)) + bias
    grad_weight = (g_by_position.mT @ patches).reshape(weight.shape)
    grad_windows = windows(grad_padded)
    grad_patches = (g_by_position @ filters).reshape(grad_windows.shape)
    for tap in np.ndindex(layer.kernel):
        grad_windows[..., *tap] += grad_patches[..., *tap]
    inside = (slice(pad, pad + n) for (pad, _), n in zip(layer.pads, layer.size, strict=True))
    return output, grad_padded[:, :, *inside], weight + scale * grad_weight, bias + scale * g.sum(0)


def all_passes(layer, x, weight, bias, g, scale, **changes):
    output, grad_input = unwritten(g.shape, x.dtype), unwritten(x.shape, x.dtype)
    grad_weight, grad_bias = guarded(weight), guarded(bias)
    layer.function("updateOutput")(x, output, weight, bias, **changes)
    layer.function("updateGradInput")(x, g, grad_input, weight, **changes)
    layer.function("accGradParameters")(x, g, grad_weight, grad_bias, scale=scale, **changes)
    return output, grad_input, grad_weight, grad_bias


def plan_and_run(layer, operands, direction, lanes):
    axes = [(stride, *pads) for stride, pads in zip(layer.strides, layer.pads, strict=True)]
    engine("local", operands[0].dtype).KeptLocal(*operands, axes, direction, lanes).run(*operands)
    assert latest_report()[0] == f"{lanes} in lanes"


def forced_passes(layer, arrays, lanes, layouts=("planar",) * 3):
    """all_passes with a scale of 1, by one algorithm. `layouts` are of input, output and bias."""
    x, weight, bias, g = arrays
    results = {}
    for direction in ("forward", "backward", "accumulate"):
        values = [x, g, bias[None]]
        if direction != "accumulate":
            written = int(direction == "forward")
            values[written] = np.full_like(values[written], np.nan)
        input, output, biases = map(Arranged, values, layouts)
        operands = input.array, output.array, guarded(weight), biases.array[0]
        plan_and_run(layer, operands, direction, lanes)
        results[direction] = input.result(), output.result(), operands[2], biases.result()[0]
    return results["forward"][1], results["backward"][0], *results["accumulate"][2:]


def check(layer, arrays, lanes=None, layouts=("planar",) * 3):
    if lanes:
        scale, passes = 1, partial(forced_passes, layer, arrays, lanes, layouts)
    else:
        scale, passes = -0.75, partial(all_passes, layer, *arrays, -0.75)
    for got, want in zip(on_any_threads(passes), by_definition(layer, *arrays, scale), strict=True):
        assert_close(got, want)


ROOM = {1: [70], 2: [5, 30], 3: [3, 3, 20]}  # How much larger than its kernel an input may be.


def random_layer(rng, batch, axes, lanes=None):
    kernel = rng.choice([1, 2, 3, 3, 4, 5, 9] if axes < 3 else [1, 2, 3, 3, 4], axes)
    pad, pad_end = rng.choice([0, 0, 1, 2, 6] if axes < 3 else [0, 0, 0, 1, 1, 4], (2, axes))
    pad_end = pad if rng.random() < 0.5 else pad_end
    if lanes == "positions":
        pad[-1], pad_end[-1] = pad[-1] % kernel[-1], pad_end[-1] % kernel[-1]
    size = np.maximum(kernel - pad - pad_end, 1) + rng.integers(0, ROOM[axes])
    window = size, kernel, rng.choice([1, 1, 2, 3, 5], axes), pad, pad_end
    planes = int(rng.integers(1, 6)), int(rng.integers(1, 15))
    return Layer(batch, *planes, *(tuple(each.tolist()) for each in window))


BATCHES = 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 24, 33, 64, 70, 131


@EVERY_RANK
def test_random_shapes_match_the_definition(axes, dtype, isa, rng):
    for batch in BATCHES:
        layer = random_layer(rng, batch, axes)
        check(layer, layer.arrays(rng, dtype))


def test_sequences_of_frames_match_the_definition(dtype, isa, rng):
    large = [
        Layer(2, 4, 3, (9000,), (7,)),
        Layer(20, 50, 600, (6,), (3,)),
        Layer(2100, 4, 4, (5,), (2,)),
    ]
    for layer in [*(random_layer(rng, batch, 1) for batch in BATCHES), *large]:
        x, weight, bias, g = arrays = layer.arrays(rng, dtype)
        frames = guarded(x.mT), weight, guarded(bias.T), guarded(g.mT)
        y, dx, dw, db = on_any_threads(partial(all_passes, layer, *frames, 2, featFirst=False))
        for got, want in zip(
            (y.mT, dx.mT, dw, db.T), by_definition(layer, *arrays, 2), strict=True
        ):
            assert_close(got, want)


HAZARDS = {
    "taps": {
        "kernel wider than a vector": Layer(2, 2, 3, (3, 40), (2, 35), pad=(0, 1)),
        "long filters": Layer(2, 500, 5, (3, 7), (3, 3)),
        "long filters, one sample": Layer(1, 500, 2, (3, 4), (3, 3)),
        "many output planes": Layer(1, 2, 1030, (3, 7), (2, 2)),
        "the largest batch": Layer(12, 3, 7, (5, 7), (3, 3), pad=(1, 1)),
        "threads share one plane": Layer(1, 1, 3, (70, 60), (5, 4), (2, 1), (3, 1)),
        "threads share one row": Layer(1, 1, 2, (1, 9000), (1, 7), (1, 2), (0, 3)),
        "threads share one position": Layer(1, 50, 150, (4, 4), (4, 4)),
        "threads share one frame": Layer(1, 1, 3, (2, 70, 60), (2, 5, 4), (1, 2, 1), (0, 3, 1)),
        "many windows on a pixel": Layer(2, 2, 600, (7, 25), (4, 5)),
        "many windows on a voxel": Layer(1, 1, 70, (9, 10, 9), (5, 5, 5), pad=(0, 1, 0)),
    },
    "samples": {
        "long filters": Layer(18, 950, 7, (3, 4), (3, 3)),
        "long filters cut by padding": Layer(18, 1100, 7, (2, 3), (3, 3), pad=(1, 1)),
        "kernel wider than the image": Layer(10, 3, 7, (2, 3), (6, 9), pad=(3, 4)),
        "windows wholly in the padding": Layer(17, 2, 50, (3, 3), (2, 2), pad=(3, 3)),
        "many output planes": Layer(20, 2, 530, (2, 7), (2, 2)),
        "short filters of many planes": Layer(20, 3, 77, (3, 9), (3, 3), pad=(1, 1)),
        "strided whole windows between cut ones": Layer(20, 40, 5, (3, 23), (3, 3), (1, 3), (0, 4)),
        "threads share one plane": Layer(9, 1, 3, (50, 40), (5, 4), (1, 2), (1, 3)),
        "threads share the planes of a long filter": Layer(20, 50, 600, (6,), (3,)),
        "row wider than a ring": Layer(64, 40, 1, (2, 150), (2, 3), (1, 2), (0, 4)),
        "sequence longer than a ring": Layer(64, 30, 2, (200,), (3,), (2,), (2,)),
        "frame larger than a ring": Layer(64, 20, 1, (3, 14, 15), (3, 2, 3), (1, 1, 2), (1, 1, 0)),
        "batch summed in rounds": Layer(4200, 3, 2, (3, 4), (2, 2), pad=(0, 1)),
        "rounds shared by input planes": Layer(2100, 8, 3, (2, 2), (2, 2)),
        "volumes summed in rounds": Layer(2100, 2, 2, (3, 3, 2), (2, 2, 2), pad=(1, 1, 0)),
        "many windows on a pixel": Layer(19, 2, 600, (7, 25), (4, 5)),
        "many windows on a voxel": Layer(9, 1, 70, (9, 10, 9), (5, 5, 5), pad=(0, 1, 0)),
        "a volume of one frame": Layer(9, 2, 3, (1, 5, 6), (1, 3, 2)),
    },
    "positions": {
        "the longest filter": Layer(3, 96, 14, (8, 19), (8, 8)),
        "the widest kernel and stride": Layer(2, 3, 25, (1400,), (64,), (64,), (63,)),
        "a kernel of one tap": Layer(6, 170, 2, (37,), (1,)),
        "filters shorter than a quad": Layer(7, 1, 1, (45,), (3,), pad=(1,)),
        "many output planes": Layer(2, 2, 530, (2, 21), (2, 2)),
        "threads share one row": Layer(5, 2, 50, (3000,), (7,), (2,), (3,)),
        "threads share the planes": Layer(70, 60, 100, (11,), (3,)),
        "threads share one frame": Layer(4, 1, 3, (2, 50, 60), (2, 5, 4), (1, 2, 3), (0, 3, 1)),
        "sequence longer than a ring": Layer(66, 6, 2, (900,), (5,), (3,), (2,)),
        "batch summed in rounds": Layer(2100, 2, 3, (3, 19), (2, 2), pad=(0, 1)),
        "many windows on a pixel": Layer(2, 2, 200, (7, 70), (4, 5)),
    },
}


@pytest.mark.parametrize(
    ("lanes", "hazard"), [(lanes, hazard) for lanes in HAZARDS for hazard in HAZARDS[lanes]]
)
def test_hazard_matches_the_definition(lanes, hazard, dtype, isa, rng):
    layer = HAZARDS[lanes][hazard]
    check(layer, layer.arrays(rng, dtype), lanes)


@EVERY_RANK
@pytest.mark.parametrize("lanes", ALGORITHMS)
def test_each_algorithm_takes_every_layout_and_batch(lanes, axes, dtype, isa, rng):
    for number, layouts in enumerate(itertools.product(ARRANGEMENTS, repeat=2)):
        batch = number % 12 + 1 if lanes == "taps" else BATCHES[number + 2]
        layer = random_layer(rng, batch, axes, lanes)
        check(layer, layer.arrays(rng, dtype), lanes, (*layouts, rng.choice(ARRANGEMENTS)))


@pytest.mark.parametrize(
    ("lanes", "layer"),
    [
        ("taps", Layer(1, 30, 40, (5, 7), (3, 3))),
        ("samples", Layer(32, 30, 40, (5, 7), (3, 3))),
        ("positions", Layer(6, 1, 2, (400,), (5,))),
    ],
)
def test_the_shape_picks_the_algorithm(lanes, layer, dtype, isa, rng):
    x, weight, bias, g = layer.arrays(rng, dtype)
    layer.function("updateOutput")(x, None, weight, bias)
    assert latest_algorithm() == f"{lanes} in lanes"
    layer.function("accGradParameters")(x, g, weight, bias)
    assert latest_algorithm() == f"{lanes} in lanes"


@EVERY_ALGORITHM
def test_padding_only_after_the_image_is_skipped_too(lanes, batch, dtype, isa):
    layer = Layer(batch, 1, 40, (2, 2), (2, 2), pad_end=(1, 1))
    x, y = np.ones((batch, 1, 2, 2), dtype), unwritten((batch, 40, 2, 2), dtype)
    weight, bias = np.ones((2, 2, 40, 1, 2, 2), dtype), np.zeros((40, 2, 2), dtype)
    weight[..., 1, 1] = np.inf
    plan_and_run(layer, (x, y, weight, bias), "forward", lanes)
    assert latest_report()[1] == (lanes != "samples")
    np.testing.assert_array_equal(y, np.broadcast_to([[np.inf, 2], [2, 1]], y.shape))


@pytest.mark.parametrize("batch", [2, 19])
def test_gradients_match_finite_differences(batch, rng):
    layer = Layer(batch, 2, 3, (4, 5), (3, 2), (1, 2), (1, 1))
    x, weight, bias, g = layer.arrays(rng, np.float64)
    grad_input = backward(x, g, None, weight, **layer.scalars)
    grad_weight, grad_bias = np.zeros_like(weight), np.zeros_like(bias)
    accumulate(x, g, grad_weight, grad_bias, **layer.scalars)
    for array, gradient in ((x, grad_input), (weight, grad_weight), (bias, grad_bias)):
        assert_gradient(lambda: forward(x, None, weight, bias, **layer.scalars), array, g, gradient)


def test_flat_weight_and_single_image_give_the_same_bits(dtype, rng):
    layer = Layer(1, 3, 4, (6, 7), (3, 2))
    x, weight, bias, g = layer.arrays(rng, dtype)
    output, grad_input, grad_weight, grad_bias = all_passes(layer, x, weight, bias, g, scale=1)
    flat = weight.reshape(4 * 6, 4, 3 * 3 * 2)
    np.testing.assert_array_equal(forward(x[0], None, flat, bias, kW=2, kH=3), output[0])
    np.testing.assert_array_equal(backward(x[0], g[0], None, flat, kW=2, kH=3), grad_input[0])
    accumulate(x[0], g[0], flat, bias, kW=2, kH=3)
    np.testing.assert_array_equal(weight, grad_weight)
    np.testing.assert_array_equal(bias, grad_bias)


@EVERY_ALGORITHM
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("poisoned", [0, 1, 3], ids=["input", "weight", "gradOutput"])
def test_a_bad_value_touches_only_its_own_windows(lanes, batch, value, poisoned, dtype, isa, rng):
    layer = Layer(batch, 3, 5, (7, 21), (3, 3))
    arrays = layer.arrays(rng, dtype)
    clean = forced_passes(layer, arrays, lanes)
    spot = tuple(length // 2 for length in arrays[poisoned].shape)
    arrays[poisoned][spot] = np.nan
    reached = [np.isnan(result) for result in by_definition(layer, *arrays, scale=1)]
    arrays[poisoned][spot] = value
    for got, before, mask in zip(forced_passes(layer, arrays, lanes), clean, reached, strict=True):
        np.testing.assert_array_equal(got != before, mask)


@EVERY_RANK
@EVERY_ALGORITHM
def test_an_infinite_weight_over_padding_is_skipped(lanes, batch, axes, dtype, isa):
    layer = Layer(batch, 1, 40, (2,) * axes, (3,) * axes, pad=(1,) * axes)
    weight = np.ones((*layer.out, 40, 1, *layer.kernel), dtype)
    weight[..., *(0,) * axes] = np.inf
    x, bias = np.ones((batch, 1, *layer.size), dtype), np.zeros((40, *layer.out), dtype)
    y = unwritten((batch, *bias.shape), dtype)
    plan_and_run(layer, (x, y, weight, bias), "forward", lanes)
    output = y.reshape(batch, 40, -1)
    assert (output[..., :-1] == 2**axes).all()
    assert (output[..., -1] == np.inf).all()


@EVERY_RANK
@pytest.mark.parametrize("lanes", ["taps", "samples", None])
def test_huge_stride_and_padding(lanes, axes, dtype, rng):
    """Along each axis, only the middle one of three windows meets the image."""
    huge, small = (2**31 - 1,) * axes, (10,) * axes
    layer = Layer(3, 2, 3, (4, 5, 4)[:axes], (2, 3, 2)[:axes], huge, huge)
    arrays = layer.arrays(rng, dtype)
    wanted = by_definition(layer._replace(stride=small, pad=small), *arrays, scale=1)
    results = forced_passes(layer, arrays, lanes) if lanes else all_passes(layer, *arrays, scale=1)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


def test_strided_arrays(dtype):
    x = np.arange(9, dtype=dtype).reshape(1, 3, 3)
    weight = np.broadcast_to(np.array([[1, 2], [3, 4]], dtype).T, (2, 2, 1, 1, 2, 2))
    g = np.broadcast_to(dtype(1), (1, 2, 2))
    assert forward(x, None, weight, np.zeros_like(g)).ravel().tolist() == [25, 35, 55, 65]
    assert backward(x, g, None, weight).ravel().tolist() == [1, 4, 3, 3, 10, 7, 2, 6, 4]
    grad_weight = np.zeros(weight.shape, dtype, order="F")
    accumulate(x, g, grad_weight, np.zeros_like(g))
    assert grad_weight.sum((0, 1)).ravel().tolist() == [8, 12, 20, 24]


def test_empty_batch(dtype):
    x, g = np.ones((0, 2, 4, 4), dtype), np.ones((0, 3, 2, 2), dtype)
    weight, bias = np.ones((2, 2, 3, 2, 3, 3), dtype), np.ones((3, 2, 2), dtype)
    assert forward(x, None, weight, bias).shape == g.shape
    assert backward(x, g, None, weight).shape == x.shape
    accumulate(x, g, weight, bias)
    assert (weight == 1).all()
    assert (bias == 1).all()


@EVERY_ALGORITHM
def test_denormal_weights_are_not_flushed(lanes, batch, isa):
    layer = Layer(batch, 1, 1, (3, 3), (3, 3))
    x, y = np.ones((batch, 1, 3, 3), np.float32), unwritten((batch, 1, 1, 1), np.float32)
    weight, bias = np.full((1, 1, 1, 1, 3, 3), 1e-40, np.float32), np.zeros((1, 1, 1), np.float32)
    plan_and_run(layer, (x, y, weight, bias), "forward", lanes)
    np.testing.assert_array_equal(y, 9 * np.float32(1e-40))


def test_a_sum_over_a_long_batch_does_not_drift(isa):
    g = np.full((2**20, 1, 1, 1), 0.1, np.float32)
    grad_weight, grad_bias = np.zeros((1,) * 6, np.float32), np.zeros((1,) * 3, np.float32)
    accumulate(np.ones_like(g), g, grad_weight, grad_bias)
    np.testing.assert_allclose([grad_weight.item(), grad_bias.item()], 104857.6, rtol=1e-6)


def test_infinity_survives_a_long_batch():
    g = np.ones((5000, 1, 1, 1), np.float32)
    g[0] = np.inf
    grad_weight, grad_bias = np.zeros((1,) * 6, np.float32), np.zeros((1,) * 3, np.float32)
    accumulate(np.ones_like(g), g, grad_weight, grad_bias)
    assert grad_weight.item() == grad_bias.item() == np.inf


def filled(layer, dtype):
    """Arrays whose products are all 0.1, so that rounding errors add up."""
    x, weight, bias, g = layer.shapes
    return np.ones(x, dtype), np.full(weight, 0.1, dtype), np.zeros(bias, dtype), np.ones(g, dtype)


@pytest.mark.parametrize(
    ("lanes", "layer"),
    [
        ("taps", Layer(2, 1, 1, (512, 512), (512, 512))),
        ("samples", Layer(19, 1, 1, (512, 512), (512, 512))),
        ("positions", Layer(5, 1, 1, (96, 64), (96, 64))),
    ],
)
def test_a_sum_over_a_long_filter_does_not_drift(lanes, layer, isa):
    x, weight, bias, y = filled(layer, np.float32)
    plan_and_run(layer, (x, y, weight, bias), "forward", lanes)
    assert_close(y, np.full(y.shape, 0.1 * weight.size))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": (5, 6)}, "input has shape (5, 6), expected ([N,] C, H, W)"),
        ({"input": (7, 5, 6)}, "weight has shape (3, 5, 4, 2, 3, 2), expected (3, 5, 4, 7, 3, 2)"),
        ({"input": (2, 2, 6)}, "input has length 2 along H and padding 0, too short for kH = 3"),
        ({"weight": (4, 2, 3, 2)}, "weight has shape (4, 2, 3, 2), expected (oH, oW, O, I, kH"),
        ({"weight": (3, 5, 0, 2, 3, 2)}, "not empty"),
        ({"weight": (15, 4, 12)}, "kW and kH are needed, since weight is flattened to 3 axes"),
        ({"weight": (15, 4, 13), "kW": 2, "kH": 3}, "(15, 4, 13), expected (15, 4, 12)"),
        ({"bias": (4,)}, "bias has shape (4,), expected (4, 3, 5)"),
        ({"output": (4, 5, 3)}, "output has shape (4, 5, 3), expected (4, 3, 5)"),
        ({"kW": 3}, "kW is 3, expected 2"),
        ({"dH": 0}, "dH is 0, expected 1 to"),
        ({"padW": -1}, "padW is -1, expected 0 to"),
        ({"padEndH": -1}, "padEndH is -1, expected 0 to"),
        ({"inputWidth": 5}, "inputWidth is 5, expected 6"),
        ({"inputHeight": 6}, "inputHeight is 6, expected 5"),
        ({"outputWidth": 3}, "outputWidth is 3, expected 5"),
        ({"outputHeight": 5}, "outputHeight is 5, expected 3"),
    ],
)
def test_errors_name_the_argument(change, message):
    given = {"input": (2, 5, 6), "weight": (3, 5, 4, 2, 3, 2), "bias": (4, 3, 5)} | change
    arguments = {
        name: np.ones(value) if isinstance(value, tuple) else value for name, value in given.items()
    }
    with pytest.raises(ValueError, match=re.escape(message)):
        forward(**arguments)


@pytest.mark.parametrize(
    ("size", "change", "message"),
    [
        ((6,), {"featFirst": False}, "input has length 2 along W and padding 0, too short"),
        ((6,), {"nInputFrame": 7}, "nInputFrame is 7, expected 6"),
        ((6,), {"weight": np.ones((4, 5, 6))}, "(4, 5, 6), expected (oL, O, F, kW), not empty"),
        ((6,), {"bias": np.ones((4, 5))}, "bias has shape (4, 5), expected (5, 4)"),
        ((3, 4, 5), {"inputDepth": 4}, "inputDepth is 4, expected 3"),
        ((3, 4, 5), {"padEndT": 1}, "expected (2, 2, 3, 5, 2, 3, 3, 3)"),
        ((3, 4, 5), {"weight": np.ones((6, 5, 54))}, "kT, kW and kH are needed"),
    ],
)
def test_errors_of_sequences_and_volumes(size, change, message, rng):
    layer = Layer(1, 2, 5, size, (3,) * len(size))
    given = dict(zip(("input", "weight", "bias"), layer.arrays(rng, np.float64), strict=False))
    with pytest.raises(ValueError, match=re.escape(message)):
        layer.function("updateOutput")(**given | change)


def test_a_wrong_grad_output_is_refused_before_anything_is_written():
    x, g = np.ones((2, 2, 5, 6)), np.ones((3, 4, 3, 5))
    weight, bias = np.ones((3, 5, 4, 2, 3, 2)), np.ones((4, 3, 5))
    message = re.escape("gradOutput has shape (3, 4, 3, 5), expected (2, 4, 3, 5)")
    with pytest.raises(ValueError, match=message):
        backward(x, g, None, weight)
    with pytest.raises(ValueError, match=message):
        accumulate(x, g, weight, bias)
    assert (weight == 1).all()
    assert (bias == 1).all()


@pytest.mark.parametrize("batch", [2, 19])
def test_a_huge_filter_does_not_drift(batch):
    x, weight = np.ones((batch, 1, 1, 2**23), np.float32), np.full((1, 1, 2**23), 0.1, np.float32)
    output = forward(x, None, weight, np.zeros((1, 1, 1), np.float32), kW=2**23, kH=1)
    np.testing.assert_allclose(output, 0.1 * 2**23, rtol=5e-6)


@EVERY_ALGORITHM
@pytest.mark.parametrize(("outputs", "kernel"), [(1, (48, 48)), (1, (1, 2000)), (2**17, (1, 1))])
def test_the_gradient_of_many_windows_does_not_drift(outputs, kernel, lanes, batch, dtype, isa):
    if lanes == "positions" and kernel[1] > 64:
        kernel = 9, 64  # It takes no wider kernel.
    windows = np.outer(*(np.convolve(np.ones(k), np.ones(k)) for k in kernel))
    layer = Layer(batch, 1, outputs, windows.shape, kernel)
    x, weight, bias, g = filled(layer, dtype)

    def gradient():
        got = unwritten(x.shape, dtype)
        plan_and_run(layer, (got, g, weight, bias), "backward", lanes)
        return got

    assert_close(on_any_threads(gradient), 0.1 * outputs * windows * x)
