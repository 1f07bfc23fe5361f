"""Dilated, transposed, grouped and volumetric convolutions against one definition."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from support.calls import parameters
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.convolution_cases import ALGORITHMS

import thnn_cy

OPERATORS = [
    "SpatialConvolutionMM",
    "SpatialDilatedConvolution",
    "SpatialFullConvolution",
    "SpatialFullDilatedConvolution",
    "VolumetricConvolution",
    "VolumetricConvolutionMM",
    "VolumetricDilatedConvolution",
    "VolumetricFullConvolution",
    "VolumetricFullDilatedConvolution",
]


@dataclass
class Layer:
    """`inputs` and `outputs` count one group's planes. The tuples have a value for each axis."""

    operator: str
    batch: int
    groups: int
    inputs: int
    outputs: int
    size: tuple
    kernel: tuple
    stride: tuple = 1
    pad: tuple = 0
    dilation: tuple = 1
    adjustment: tuple = 0

    def draw(self, rng, dtype):
        self.full = "Full" in self.operator
        for name in ("kernel", "stride", "pad", "dilation", "adjustment"):
            setattr(self, name, np.broadcast_to(getattr(self, name), len(self.size)))
        size, span = np.array(self.size), self.dilation * (self.kernel - 1) + 1
        if self.full:
            out = (size - 1) * self.stride - 2 * self.pad + span + self.adjustment
            planes = self.groups * self.inputs, self.outputs
        else:
            out = (size + 2 * self.pad - span) // self.stride + 1
            planes = self.groups * self.outputs, self.inputs
        if out.min() < 1:
            return None
        self.x = normal(rng, (self.batch, self.groups * self.inputs, *size), dtype)
        self.weight = normal(rng, (*planes, *self.kernel), dtype)
        self.bias = normal(rng, self.groups * self.outputs, dtype)
        self.grad = normal(rng, (self.batch, len(self.bias), *out), dtype)
        return self

    def call(self, verb, **arrays):
        name = f"{self.operator}_{verb}"
        words = {"d": self.stride, "dilation": self.dilation, "p": self.pad, "pad": self.pad}
        words |= {"a": self.adjustment, "adj": self.adjustment}
        axes = "THW"[-len(self.size) :]
        scalars = {w + axis: v[i] for w, v in words.items() for i, axis in enumerate(axes)}
        known = {key: scalars[key] for key, _, _ in parameters(name) if key in scalars}
        return getattr(thnn_cy, name)(input=self.x, **arrays, **known, groups=self.groups)

    def output(self):
        output = unwritten(self.grad.shape, self.x.dtype)
        return self.call("updateOutput", output=output, weight=self.weight, bias=self.bias)

    def passes(self):
        grad_x = unwritten(self.x.shape, self.x.dtype)
        grad_weight, grad_bias = (guarded(np.zeros_like(a)) for a in (self.weight, self.bias))
        self.call("updateGradInput", gradOutput=self.grad, gradInput=grad_x, weight=self.weight)
        self.call(
            "accGradParameters", gradOutput=self.grad, gradWeight=grad_weight, gradBias=grad_bias
        )
        return self.output(), grad_x, grad_weight, grad_bias

    @np.errstate(invalid="ignore")
    def definition(self):
        """A transposed layer is a plain one whose input and output have changed places."""
        wide, narrow = (self.grad, self.x) if self.full else (self.x, self.grad)
        inside = (..., *(slice(p, p + n) for p, n in zip(self.pad, wide.shape[2:], strict=True)))
        wide = np.pad(wide.astype(float), [(0, 0), (0, 0), *((p, p) for p in self.pad)])
        weight = self.weight.astype(float).reshape(self.groups, -1, *self.weight.shape[1:])
        grouped = (self.batch, self.groups, -1, math.prod(narrow.shape[2:]))
        narrowed, widened, grad_weight = np.zeros(narrow.shape), np.zeros(wide.shape), 0 * weight
        flat = narrow.astype(float).reshape(grouped)
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap * self.dilation, narrow.shape[2:], self.stride, strict=True)
            window = (..., *(slice(j, j + n * s, s) for j, n, s in axes))
            matrices, patch = weight[..., *tap], wide[window].reshape(grouped)
            narrowed += (matrices @ patch).reshape(narrow.shape)
            widened[window] += (matrices.mT @ flat).reshape(wide[window].shape)
            grad_weight[..., *tap] = (flat @ patch.mT).sum(0)
        output, grad_x = (widened[inside], narrowed) if self.full else (narrowed, widened[inside])
        output = output + self.bias.reshape(-1, *[1] * len(self.size))
        grad_bias = self.grad.astype(float).sum((0, *range(2, self.grad.ndim)))
        return output, grad_x, grad_weight.reshape(self.weight.shape), grad_bias

    def check(self, results):
        for result, expected in zip(results, self.definition(), strict=True):
            assert_close(result, expected)


def random_layer(operator, rng, dtype):
    axes = 2 if "Spatial" in operator else 3
    stride = rng.choice([1, 1, 1, 2, 2, 3], axes)
    dilation = rng.choice([1, 2, 2, 3, 5], axes) if "Dilated" in operator else 1
    groups = rng.choice([1, 1, 2, 3, 8, 16, 19])
    inputs, outputs = rng.choice([1, 1, 2, 3] if groups > 3 else [1, 3, 9, 17], 2)
    layer = Layer(
        operator,
        *(rng.integers(1, 4), int(groups), inputs, outputs),
        size=rng.integers(1, rng.choice([4, 9, 24 if axes == 2 else 9], axes)),
        kernel=rng.choice([1, 2, 3, 3, 5 if axes == 2 else 3], axes),
        stride=stride,
        pad=rng.choice([0, 0, 1, 2, 4], axes),
        dilation=dilation,
        adjustment=rng.integers(0, np.maximum(stride, dilation)) if "Full" in operator else 0,
    )
    return layer.draw(rng, dtype) or random_layer(operator, rng, dtype)


@pytest.mark.parametrize("operator", OPERATORS)
def test_random_shapes_match_the_definition(operator, dtype, isa, rng):
    for _ in range(10):
        layer = random_layer(operator, rng, dtype)
        expected = layer.definition()
        for algorithm in ALGORITHMS:
            with thnn_cy.use_convolution(algorithm):
                for result, want in zip(layer.passes(), expected, strict=True):
                    assert_close(result, want)


LARGE = {
    "depthwise": ("SpatialConvolutionMM", 3, 37, 1, 1, (61, 130), 3, 1, 1),
    "strided depthwise": ("SpatialConvolutionMM", 2, 20, 1, 2, (75, 90), 5, 2, 2),
    "wide depthwise kernel": ("SpatialConvolutionMM", 1, 16, 1, 1, (30, 33), 13, 1, 6),
    "3-D depthwise": ("VolumetricConvolution", 1, 17, 1, 1, (15, 20, 22), 3, 1, 1),
    "transposed depthwise": ("SpatialFullConvolution", 2, 21, 1, 1, (40, 50), 4, 2, 1),
    "few groups": ("SpatialConvolutionMM", 2, 3, 20, 24, (30, 31), 3, 1, 1),
    "many groups": ("SpatialConvolutionMM", 2, 30, 8, 8, (15, 16), 3, 1, 1),
    "grouped pointwise": ("SpatialConvolutionMM", 3, 4, 30, 40, (15, 13), 1),
    "dilated": ("SpatialDilatedConvolution", 2, 1, 24, 33, (70, 91), 3, 1, (2, 3), (2, 3)),
    "transposed": ("SpatialFullConvolution", 3, 1, 33, 20, (25, 31), 4, 2, 1),
    "volumetric": ("VolumetricConvolution", 2, 1, 12, 18, (7, 20, 23), 3, 1, 1),
    "transposed volume": ("VolumetricFullConvolution", 2, 2, 20, 9, (5, 9, 10), 3, 2, 1, 1, 1),
}


@pytest.mark.parametrize("algorithm", ["auto", "mm", "winograd"])
@pytest.mark.parametrize("shape", LARGE)
def test_large_shapes_give_the_same_bits_on_any_threads(shape, algorithm, dtype, rng):
    layer = Layer(*LARGE[shape]).draw(rng, dtype)
    with thnn_cy.use_convolution(algorithm):
        layer.check(on_any_threads(layer.passes))


@pytest.mark.parametrize("algorithm", ["auto", "winograd"])
@pytest.mark.parametrize("value", [np.nan, 1e8])
@pytest.mark.parametrize("shape", ["strided depthwise", "few groups", "dilated", "volumetric"])
def test_an_outlier_touches_only_the_outputs_whose_windows_hold_it(shape, value, algorithm, rng):
    layer = Layer(*LARGE[shape]).draw(rng, np.float32)
    clean = layer.definition()[0]
    layer.x[(0, 1, *[5] * len(layer.size))] = value
    untouched = layer.definition()[0] == clean
    with thnn_cy.use_convolution(algorithm):
        assert_close(layer.output()[untouched], clean[untouched])


@pytest.mark.parametrize("operator", OPERATORS)
def test_gradients_match_finite_differences(operator, rng):
    size = (3, 4, 3)[: 2 if "Spatial" in operator else 3]
    layer = Layer(operator, 1, 2, 1, 2, size, 2, 2, 1, 1 + ("Dilated" in operator))
    _, *gradients = layer.draw(rng, np.float64).passes()
    for value, gradient in zip((layer.x, layer.weight, layer.bias), gradients, strict=True):
        assert_gradient(layer.output, value, layer.grad, gradient)


def test_dilation_of_ones(dtype):
    x, weight = np.ones((2, 1, 9, 9), dtype), np.ones((5, 1, 3, 3), dtype)
    y = thnn_cy.SpatialDilatedConvolution_updateOutput(x, None, weight, dilationW=2, dilationH=2)
    assert_close(y, np.full((2, 5, 5, 5), 9))


@pytest.mark.parametrize("operator", ["SpatialConvolutionMM", "SpatialFullConvolution"])
def test_depthwise_sums_do_not_drift(operator, rng):
    layer = Layer(operator, 1, 16, 1, 1, (300, 300), 1).draw(rng, np.float32)
    layer.x[...], layer.grad[...] = 1, 0.1
    for gradient in layer.passes()[2:]:
        np.testing.assert_allclose(gradient, 9000, rtol=2e-6)


@pytest.mark.parametrize("operator", OPERATORS)
def test_empty_batch(operator, rng):
    size = (4,) * (2 if "Spatial" in operator else 3)
    layer = Layer(operator, 0, 2, 2, 3, size, 3).draw(rng, np.float32)
    output, grad_x, grad_weight, grad_bias = layer.passes()
    assert (output.shape, grad_x.shape) == (layer.grad.shape, layer.x.shape)
    assert not grad_weight.any()
    assert not grad_bias.any()


@pytest.mark.parametrize(
    ("operator", "weight", "scalars", "message"),
    [
        ("SpatialConvolutionMM", (6, 1, 3, 3), {"groups": 4}, "groups is 4, expected a divisor"),
        ("SpatialConvolutionMM", (6, 4, 3, 3), {"groups": 0}, "groups is 0"),
        ("SpatialConvolutionMM", (6, 4, 3, 3), {"groups": 2}, "4 planes, but weight expects 8"),
        ("SpatialFullConvolution", (4, 18), {"kW": 3, "kH": 3}, r"expected \(I, O, kH, kW\)"),
        ("SpatialFullConvolution", (4, 2, 3, 3), {"adjW": 1}, "adjW is 1, expected 0 to 0"),
        ("SpatialFullConvolution", (4, 2, 3, 3), {"padH": 4}, "padH is 4, which leaves nothing"),
    ],
)
def test_bad_shapes_are_named(operator, weight, scalars, message):
    with pytest.raises(ValueError, match=message):
        thnn_cy.updateOutput(operator, np.ones((4, 5, 5)), weight=np.ones(weight), **scalars)


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_wild_weight_reaches_the_same_results_in_every_algorithm(operator, value, dtype, rng):
    for _ in range(12):
        layer = random_layer(operator, rng, dtype)
        layer.weight.flat[rng.integers(layer.weight.size)] = value
        output, grad_x = layer.definition()[:2]
        for algorithm in ALGORITHMS:
            with thnn_cy.use_convolution(algorithm):
                results = layer.passes()
            assert_close(results[0], output)
            assert_close(results[1], grad_x)
