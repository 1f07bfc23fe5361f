"""Dilated, transposed, grouped and volumetric convolutions against one definition."""

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, on_any_threads
from support.convolution_cases import ALGORITHMS, FORCED
from support.convolution_kinds import LARGE, OPERATORS, Layer, random_layer

import thnn_cy


@pytest.mark.parametrize("operator", OPERATORS)
def test_random_shapes_match_the_definition(operator, dtype, isa, rng):
    for _ in range(10):
        layer = random_layer(operator, rng, dtype)
        expected = layer.definition()
        for algorithm in ALGORITHMS:
            with thnn_cy.use_convolution(algorithm):
                for result, want in zip(layer.passes(), expected, strict=True):
                    assert_close(result, want)


@pytest.mark.parametrize(
    "shape",
    [
        ("SpatialFullConvolution", 1, 1, 32, 1, (70, 90), 4, 2, 1),
        ("SpatialFullDilatedConvolution", 2, 1, 96, 2, (45, 50), 3, 1, 0, 4),
        ("SpatialFullConvolution", 1, 1, 128, 1, (12, 500), 3),
        ("VolumetricFullConvolution", 1, 1, 48, 2, (17, 14, 15), (5, 3, 3), (1, 2, 2)),
    ],
)
def test_threads_add_bands_of_columns_to_one_plane(shape, dtype, rng):
    layer = Layer(*shape).draw(rng, dtype)
    with thnn_cy.use_convolution("mm"):
        assert_close(on_any_threads(layer.output), layer.definition()[0])
    assert layer.reports["updateOutput"][0] == "col2im"


@pytest.mark.parametrize("algorithm", ["auto", "mm", "winograd"])
@pytest.mark.parametrize("shape", LARGE)
def test_large_shapes_give_the_same_bits_on_any_threads(shape, algorithm, dtype, rng):
    layer = Layer(*LARGE[shape]).draw(rng, dtype)
    with thnn_cy.use_convolution(algorithm):
        layer.check(on_any_threads(layer.passes))
    for verb, (taken, fell_back) in layer.reports.items():
        # A tile of one plane has so few results that now and then all are far below the terms.
        assert not fell_back or (layer.inputs == 1 and verb != "accGradParameters")
        if algorithm != "auto" and "pointwise" not in shape:
            assert taken in FORCED[algorithm]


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
