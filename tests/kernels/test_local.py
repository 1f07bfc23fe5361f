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

# A few samples put a window's taps in the vector lanes, and more put the samples there.
ALGORITHMS = {1: "taps in lanes", 19: "samples in lanes"}
BOTH_METHODS = pytest.mark.parametrize("batch", [2, 19])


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

    def arrays(self, rng, dtype):
        """input, weight, bias and gradOutput."""
        shapes = (
            (self.batch, self.inputs, *self.size),
            (*self.out, self.outputs, self.inputs, *self.kernel),
            (self.outputs, *self.out),
            (self.batch, self.outputs, *self.out),
        )
        return [normal(rng, shape, dtype) for shape in shapes]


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


def check(layer, arrays):
    results = on_any_threads(lambda: all_passes(layer, *arrays, scale=-0.75))
    for got, want in zip(results, by_definition(layer, *arrays, scale=-0.75), strict=True):
        assert_close(got, want)


def random_layer(rng, batch, axes):
    kernel = rng.choice([1, 2, 3, 3, 4, 5, 9] if axes < 3 else [1, 2, 3, 3, 4], axes)
    pad, pad_end = rng.choice([0, 0, 1, 2, 6] if axes < 3 else [0, 0, 0, 1, 1, 4], (2, axes))
    pad_end = pad if rng.random() < 0.5 else pad_end
    size = np.maximum(kernel - pad - pad_end, 1) + rng.integers(0, [70, 10, 5][axes - 1], axes)
    window = size, kernel, rng.choice([1, 1, 2, 3, 5], axes), pad, pad_end
    planes = int(rng.integers(1, 6)), int(rng.integers(1, 15))
    return Layer(batch, *planes, *(tuple(each.tolist()) for each in window))


BATCHES = 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 24, 33, 64, 70, 131
EVERY_RANK = pytest.mark.parametrize("axes", [1, 2, 3])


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
    "kernel wider than a vector": Layer(2, 2, 3, (3, 40), (2, 35), pad=(0, 1)),
    "long filters, few samples": Layer(2, 500, 5, (3, 7), (3, 3)),
    "long filters, many samples": Layer(18, 950, 7, (3, 4), (3, 3)),
    "long filters cut by padding": Layer(18, 1100, 7, (2, 3), (3, 3), pad=(1, 1)),
    "kernel wider than the image": Layer(10, 3, 7, (2, 3), (6, 9), pad=(3, 4)),
    "windows wholly in the padding": Layer(17, 2, 50, (3, 3), (2, 2), pad=(3, 3)),
    "long filters, one sample": Layer(1, 500, 2, (3, 4), (3, 3)),
    "many output planes, few samples": Layer(1, 2, 1030, (3, 7), (2, 2)),
    "many output planes, many samples": Layer(20, 2, 530, (2, 7), (2, 2)),
    "short filters of many planes": Layer(20, 3, 77, (3, 9), (3, 3), pad=(1, 1)),
    "strided whole windows between cut ones": Layer(20, 40, 5, (3, 23), (3, 3), (1, 3), (0, 4)),
    "threads share one plane": Layer(1, 1, 3, (70, 60), (5, 4), (2, 1), (3, 1)),
    "threads share one plane of a batch": Layer(9, 1, 3, (50, 40), (5, 4), (1, 2), (1, 3)),
    "threads share one row": Layer(1, 1, 2, (1, 9000), (1, 7), (1, 2), (0, 3)),
    "threads share one position": Layer(1, 50, 150, (4, 4), (4, 4)),
    "row wider than a ring": Layer(64, 40, 1, (2, 150), (2, 3), (1, 2), (0, 4)),
    "batch summed in rounds": Layer(4200, 3, 2, (3, 4), (2, 2), pad=(0, 1)),
    "rounds shared by input planes": Layer(2100, 8, 3, (2, 2), (2, 2)),
    "sequence longer than a ring": Layer(64, 30, 2, (700,), (3,), (2,), (2,)),
    "frame larger than a ring": Layer(64, 20, 1, (3, 14, 15), (3, 2, 3), (1, 1, 2), (1, 1, 0)),
    "threads share one frame": Layer(1, 1, 3, (2, 70, 60), (2, 5, 4), (1, 2, 1), (0, 3, 1)),
    "volumes summed in rounds": Layer(2100, 2, 2, (3, 3, 2), (2, 2, 2), pad=(1, 1, 0)),
    "many windows on a voxel": Layer(9, 1, 70, (9, 10, 9), (5, 5, 5), pad=(0, 1, 0)),
    "many windows on a voxel, one sample": Layer(1, 1, 70, (9, 10, 9), (5, 5, 5), pad=(0, 1, 0)),
    "threads share the planes of a long filter": Layer(20, 50, 600, (6,), (3,)),
    "a volume of one frame": Layer(9, 2, 3, (1, 5, 6), (1, 3, 2)),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_hazard_matches_the_definition(hazard, dtype, isa, rng):
    check(HAZARDS[hazard], HAZARDS[hazard].arrays(rng, dtype))


@pytest.mark.parametrize("outputs", [1, 40])
@pytest.mark.parametrize("batch", range(1, 10))
def test_either_method_on_small_batches(batch, outputs, dtype, isa, rng):
    """Few filters favour samples in the lanes, and many favour taps."""
    layer = Layer(batch, 3, outputs, (5, 7), (3, 3), pad=(1, 1))
    check(layer, layer.arrays(rng, dtype))


@pytest.mark.parametrize("batch", ALGORITHMS)
def test_each_pass_reports_its_algorithm(batch, dtype, isa, rng):
    x, weight, bias, g = Layer(batch, 3, 40, (5, 7), (3, 3)).arrays(rng, dtype)
    forward(x, None, weight, bias)
    assert latest_algorithm() == ALGORITHMS[batch]
    backward(x, g, None, weight)
    assert latest_algorithm() == ALGORITHMS[batch]
    accumulate(x, g, weight, bias)
    assert latest_algorithm() == ALGORITHMS[batch]


def kept_passes(layer, arrays, layouts):
    """all_passes with a scale of 1, through kept plans."""
    axes = [(stride, *pads) for stride, pads in zip(layer.strides, layer.pads, strict=True)]
    results = {}
    for direction in ("forward", "backward", "accumulate"):
        x, y = map(Arranged, arrays[::3], layouts)
        weight, bias = map(guarded, arrays[1:3])
        operands = x.array, y.array, weight, bias
        engine("local", weight.dtype).KeptLocal(*operands, axes, direction).run(*operands)
        results[direction] = x.result(), y.result(), weight, bias
    return results["forward"][1], results["backward"][0], *results["accumulate"][2:]


@EVERY_RANK
@pytest.mark.parametrize("batch", ALGORITHMS)
def test_a_kept_plan_takes_every_layout(batch, axes, dtype, isa, rng):
    for layouts in itertools.product(ARRANGEMENTS, repeat=2):
        layer = random_layer(rng, batch, axes)
        arrays = layer.arrays(rng, dtype)
        results = kept_passes(layer, arrays, layouts)
        for got, want in zip(results, by_definition(layer, *arrays, scale=1), strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("batch", ALGORITHMS)
def test_padding_only_after_the_image_is_skipped_too(batch, dtype, isa):
    x, y = np.ones((batch, 1, 2, 2), dtype), unwritten((batch, 40, 2, 2), dtype)
    weight, bias = np.ones((2, 2, 40, 1, 2, 2), dtype), np.zeros((40, 2, 2), dtype)
    weight[..., 1, 1] = np.inf
    plan = engine("local", dtype).KeptLocal(x, y, weight, bias, [(1, 0, 1)] * 2)
    plan.run(x, y, weight, bias)
    assert latest_report() == (ALGORITHMS[batch], batch == 1)
    np.testing.assert_array_equal(y, np.broadcast_to([[np.inf, 2], [2, 1]], y.shape))


@BOTH_METHODS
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


@BOTH_METHODS
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("poisoned", [0, 1, 3], ids=["input", "weight", "gradOutput"])
def test_a_bad_value_touches_only_its_own_windows(batch, value, poisoned, dtype, isa, rng):
    layer = Layer(batch, 3, 5, (7, 9), (3, 3))
    arrays = layer.arrays(rng, dtype)
    clean = all_passes(layer, *arrays, scale=1)
    spot = tuple(length // 2 for length in arrays[poisoned].shape)
    arrays[poisoned][spot] = np.nan
    reached = [np.isnan(result) for result in by_definition(layer, *arrays, scale=1)]
    arrays[poisoned][spot] = value
    for got, before, mask in zip(all_passes(layer, *arrays, scale=1), clean, reached, strict=True):
        np.testing.assert_array_equal(got != before, mask)


@EVERY_RANK
@BOTH_METHODS
def test_an_infinite_weight_over_padding_is_skipped(batch, axes, dtype, isa):
    layer = Layer(batch, 1, 40, (2,) * axes, (3,) * axes, pad=(1,) * axes)
    weight = np.ones((*layer.out, 40, 1, *layer.kernel), dtype)
    weight[..., *(0,) * axes] = np.inf
    x, bias = np.ones((batch, 1, *layer.size), dtype), np.zeros((40, *layer.out), dtype)
    output = layer.function("updateOutput")(x, None, weight, bias).reshape(batch, 40, -1)
    assert (output[..., :-1] == 2**axes).all()
    assert (output[..., -1] == np.inf).all()


@EVERY_RANK
@BOTH_METHODS
def test_huge_stride_and_padding(batch, axes, dtype, rng):
    """Along each axis, only the middle one of three windows meets the image."""
    huge, small = (2**31 - 1,) * axes, (10,) * axes
    layer = Layer(batch, 2, 3, (4, 5, 4)[:axes], (2, 3, 2)[:axes], huge, huge)
    arrays = layer.arrays(rng, dtype)
    wanted = by_definition(layer._replace(stride=small, pad=small), *arrays, scale=1)
    for got, want in zip(all_passes(layer, *arrays, scale=1), wanted, strict=True):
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


@BOTH_METHODS
def test_denormal_weights_are_not_flushed(batch, isa):
    weight = np.full((1, 1, 1, 1, 3, 3), 1e-40, np.float32)
    x, bias = np.ones((batch, 1, 3, 3), np.float32), np.zeros((1, 1, 1), np.float32)
    np.testing.assert_array_equal(forward(x, None, weight, bias), 9 * np.float32(1e-40))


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


@BOTH_METHODS
def test_a_sum_over_a_long_filter_does_not_drift(batch, isa):
    x = np.full((batch, 1, 512, 512), 0.1, np.float32)
    weight, bias = np.ones((1, 1, 1, 1, 512, 512), np.float32), np.zeros((1, 1, 1), np.float32)
    assert_close(forward(x, None, weight, bias), np.full((batch, 1, 1, 1), 26214.4))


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


@BOTH_METHODS
def test_a_huge_filter_does_not_drift(batch):
    x, weight = np.ones((batch, 1, 1, 2**23), np.float32), np.full((1, 1, 2**23), 0.1, np.float32)
    output = forward(x, None, weight, np.zeros((1, 1, 1), np.float32), kW=2**23, kH=1)
    np.testing.assert_allclose(output, 0.1 * 2**23, rtol=5e-6)


@BOTH_METHODS
@pytest.mark.parametrize(("outputs", "kernel"), [(1, (48, 48)), (1, (1, 2000)), (2**17, (1, 1))])
def test_the_gradient_of_many_windows_does_not_drift(outputs, kernel, batch, dtype, isa):
    weight = np.full((*kernel, outputs, 1, *kernel), 0.1, dtype)
    windows = np.outer(*(np.convolve(np.ones(k), np.ones(k)) for k in kernel))
    x, g = np.ones((batch, 1, *windows.shape), dtype), np.ones((batch, outputs, *kernel), dtype)
    got = on_any_threads(lambda: backward(x, g, unwritten(x.shape, dtype), weight))
    assert_close(got, 0.1 * outputs * windows * x)


@BOTH_METHODS
def test_many_windows_give_the_same_bits_on_any_threads(batch, dtype, isa, rng):
    layer = Layer(batch, 2, 600, (9, 45), (4, 5))
    arrays = layer.arrays(rng, dtype)
    got = on_any_threads(lambda: tuple(all_passes(layer, *arrays, scale=1)))
    for result, want in zip(got, by_definition(layer, *arrays, scale=1), strict=True):
        assert_close(result, want)
