"""Padding and upsampling, against one matrix for each axis."""

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads
from support.resample_cases import linear, nearest, padding

import thnn_cy


def random_problem(operator, rng, longest):
    """`longest` bounds the input's (T, H, W)."""
    sizes = [rng.integers(1, n + 1) for n in longest[operator.startswith("Spatial") :]]
    if "Nearest" in operator:
        return nearest(operator, sizes, rng.choice([1, 2, 2, 3, 4, 5, 9]))
    if "linear" in operator:
        outputs = [
            max(1, round(n * rng.choice([0.1, 0.5, 0.8, 1, 1.3, 2, 2, 3, 9]))) for n in sizes
        ]
        return linear(operator, sizes, outputs, rng.random() < 0.5)
    pads = []
    while len(pads) < len(sizes):
        n = sizes[len(pads)]
        most = min(rng.choice([1, 3, 40]), n - 1 if "Reflection" in operator else 40)
        pair = rng.integers(-n - 1 if rng.random() < 0.3 else 0, most + 1, 2)
        pads += [pair] if n + pair.sum() > 0 else []
    return padding(operator, sizes, pads)


LARGE = [
    padding("SpatialReflectionPadding", (301, 403), [(3, 20), (19, 2)]),
    padding("SpatialReplicationPadding", (301, 403), [(30, -2), (1, 21)]),
    padding("VolumetricReplicationPadding", (41, 51, 61), [(1, 2), (3, 4), (5, 6)]),
    nearest("SpatialUpSamplingNearest", (201, 403), 2),
    nearest("VolumetricUpSamplingNearest", (21, 31, 41), 3),
    linear("SpatialUpSamplingBilinear", (101, 703), (250, 1500)),
    linear("VolumetricUpSamplingTrilinear", (21, 31, 41), (50, 70, 90), align_corners=False),
]
OPERATORS = [problem.operator for problem in LARGE]


@pytest.mark.parametrize("operator", OPERATORS)
def test_random_shapes_match_the_definition(operator, dtype, isa, rng):
    for _ in range(60):
        leading = rng.integers(1, 4, 2 if "linear" in operator else rng.integers(1, 3))
        random_problem(operator, rng, (3, 7, 40)).check(rng, dtype, *leading)


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize(
    "widths", [(700, 1501), (1601, 643), (600, 200), (5000, 3), (2, 3000), (2000, 17)]
)
def test_wide_rows_are_interpolated_in_strips(widths, align_corners, dtype, isa, rng):
    sizes, outputs = zip((5, 47), widths, strict=True)
    linear("SpatialUpSamplingBilinear", sizes, outputs, align_corners).check(rng, dtype, 1, 4)


@pytest.mark.parametrize("operator", OPERATORS)
def test_gradient_matches_finite_differences(operator, rng):
    for _ in range(3):
        problem = random_problem(operator, rng, (2, 3, 5))
        x, g = (rng.standard_normal(shape) for shape in problem.shapes(1, 2))
        assert_gradient(lambda p=problem, x=x: p.output(x), x, g, problem.gradient(g))


@pytest.mark.parametrize("problem", LARGE, ids=OPERATORS)
def test_any_thread_count_gives_the_same_bits(problem, dtype, rng):
    x, g = (normal(rng, shape, dtype) for shape in problem.shapes(1, 3))
    output, gradient = on_any_threads(lambda: (problem.output(x), problem.gradient(g)))
    assert_close(output, problem.definition(x))
    assert_close(gradient, problem.definition(g, transposed=True))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operator", OPERATORS)
def test_nan_and_inf_reach_only_what_depends_on_them(operator, value, dtype, isa, rng):
    for _ in range(10):
        problem = random_problem(operator, rng, (3, 5, 20))
        for back, shape in enumerate(problem.shapes(1, 2)):
            spoilt = rng.random(shape) < 0.02
            result = (problem.gradient if back else problem.output)(
                guarded(np.where(spoilt, value, 0), dtype)
            )
            reached = problem.definition(1.0 * spoilt, transposed=back) > 1e-13
            np.testing.assert_array_equal(result, np.where(reached, value, 0))


@pytest.mark.parametrize(
    "problem",
    [
        padding("SpatialReplicationPadding", (1, 1), [(1000, 23), (23, 1000)]),
        padding("SpatialReplicationPadding", (1, 1), [(0, 0), (2**20 - 1, 0)]),
        padding("VolumetricReplicationPadding", (1, 1, 1), [(0, 2**20 - 1), (0, 0), (0, 0)]),
        nearest("SpatialUpSamplingNearest", (1, 1), 1024),
        linear("SpatialUpSamplingBilinear", (2, 2), (1024, 1024)),
        linear("SpatialUpSamplingBilinear", (1, 2), (1, 2**20)),
        linear("VolumetricUpSamplingTrilinear", (1, 1, 1), (1024, 1024, 1)),
    ],
)
def test_long_sums_do_not_drift(problem, isa):
    gradient = problem.gradient(np.full(problem.shapes(1, 1)[1], 0.1, np.float32))
    np.testing.assert_allclose(gradient, 104857.6 / gradient.size, rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "scalars", "message"),
    [
        ("SpatialReflectionPadding", {"pad_r": 4}, "pad_r is 4, expected .* to 3"),
        ("SpatialReflectionPadding", {"pad_t": 3}, "pad_t is 3, expected .* to 2"),
        ("SpatialReplicationPadding", {"pad_l": -1, "pad_r": -3}, "pad_l is -1 and pad_r is -3"),
        ("SpatialUpSamplingNearest", {"scale_factor": 0}, "scale_factor is 0"),
        ("SpatialUpSamplingBilinear", {"outputHeight": 0, "outputWidth": 1}, "outputHeight is 0"),
    ],
)
def test_impossible_sizes_are_refused(operator, scalars, message):
    with pytest.raises(ValueError, match=message):
        thnn_cy.updateOutput(operator, np.ones((1, 1, 3, 4)), **scalars)
